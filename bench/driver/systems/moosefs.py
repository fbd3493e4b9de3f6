"""MooseFS from Debian: a master, three chunkservers that sync on close, and a FUSE mount with its caches off."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..isolation import PRIVATE_ADDRESS
from ..rows import Row
from ..trial import Trial, idle
from ..workspace import CACHE, call
from .base import System

ROOT = CACHE / "moosefs"
PACKAGES = ("moosefs-master", "moosefs-chunkserver", "moosefs-client", "libfuse3-3")
# Every operation must reach the servers, as it does in the other systems.
NO_CACHES = "mfscachemode=NO,mfsattrcacheto=0,mfsentrycacheto=0"


class MooseFs(System):
    name = "MooseFS"
    rows = ("idle", "put", "get", "create", "read", "stat")

    @classmethod
    def install(cls) -> None:
        if ROOT.exists():
            return
        # The packages are unpacked, not installed, so that no service starts.
        with tempfile.TemporaryDirectory(dir=CACHE) as temporary:
            folder = Path(temporary)
            call("apt-get", "download", *PACKAGES, cwd=folder)
            for package in folder.glob("*.deb"):
                call("dpkg", "--extract", package, folder / "root")
            (folder / "root").rename(ROOT)

    def server(self, name: str, program: str, **settings: object) -> None:
        common = {
            "WORKING_USER": "root",
            "WORKING_GROUP": "root",
            "NICE_LEVEL": 0,
            "DATA_PATH": self.folder / name,
        }
        config = self.folder / f"{name}.cfg"
        config.write_text("".join(f"{key} = {value}\n" for key, value in (common | settings).items()))
        self.services.start(name, [ROOT / "usr/sbin" / program, "-f", "-c", config])

    def start(self) -> None:
        self.mount = self.folder / "mount"
        for name in ("mount", "master", "chunks0", "chunks1", "chunks2"):
            (self.folder / name).mkdir()
        shutil.copy(next(ROOT.rglob("metadata.mfs.empty")), self.folder / "master/metadata.mfs")
        exports = self.folder / "exports.cfg"
        exports.write_text("* / rw,alldirs,admin,maproot=0:0\n")
        self.server("master", "mfsmaster", EXPORTS_FILENAME=exports)
        self.services.wait_until(
            "the master", lambda: call("ss", "--no-header", "--listening", "--tcp", "sport = 9421")
        )
        for number in range(3):
            name, disks = f"chunks{number}", self.folder / f"disks{number}.cfg"
            disks.write_text(f"{self.folder / name}\n")
            self.server(
                name,
                "mfschunkserver",
                MASTER_HOST=PRIVATE_ADDRESS,
                CSSERV_LISTEN_PORT=9430 + number,
                HDD_CONF_FILENAME=disks,
                HDD_FSYNC_BEFORE_CLOSE=1,
            )
        libraries = f"LD_LIBRARY_PATH={next(ROOT.rglob('libfuse3.so.3')).parent}"
        mfsmount = ROOT / "usr/bin/mfsmount"
        options = f"{NO_CACHES},mfsnice=0"
        self.services.start(
            "mount", ["env", libraries, mfsmount, self.mount, "-f", "-H", PRIVATE_ADDRESS, "-o", options]
        )
        self.services.wait_until("the mount", lambda: os.path.ismount(self.mount))
        self.services.callback(call, "umount", "--lazy", self.mount)
        call(ROOT / "usr/bin/mfssetgoal", 3, self.mount)
        call(ROOT / "usr/bin/mfssettrashtime", 0, self.mount)
        self.services.wait_until("three chunkservers", self.writes_three_copies)

    def writes_three_copies(self) -> bool:
        probe = self.mount / "probe"
        probe.unlink(missing_ok=True)
        probe.write_text("probe")
        return "copy 3" in call(ROOT / "usr/bin/mfsfileinfo", probe)

    def trials(self, row: Row) -> Iterator[Trial]:
        file = self.mount / "words"

        def put() -> None:
            call("dd", f"if={self.workspace.input('words')}", f"of={file}", "bs=1M", "conv=fsync")

        def read_back() -> str:
            return self.workspace.digest(row.name, "cat", file)

        match row.name:
            case "idle":
                yield idle()
            case "put":
                yield self.transfer(put, lambda: file.unlink(missing_ok=True), read_back)
            case "get":
                put()
                yield self.transfer(lambda: call("dd", f"if={file}", "of=/dev/null", "bs=1M"), lambda: None, read_back)
            case operation:
                yield self.small_operations(operation, self.load_driver("--mount", str(self.mount)))
