"""SeaweedFS from conda-forge: a master, three volume servers and a filer. Its `fsync` option syncs one replica."""

import json
from collections.abc import Iterator

from ..rows import Row
from ..trial import Trial, idle
from ..workspace import CACHE, call
from .base import CURL, System, Work

PREFIX = CACHE / "seaweedfs"
WEED = PREFIX / "bin/weed"
MASTER = "127.0.0.1:9333"
FILER = "http://127.0.0.1:8888"


class SeaweedFs(System):
    name = "SeaweedFS"
    rows = ("idle", "put", "get", "create", "read", "stat")

    @classmethod
    def install(cls) -> None:
        if not WEED.exists():
            call(
                "micromamba",
                "create",
                "--yes",
                "--prefix",
                PREFIX,
                "--channel",
                "conda-forge",
                "seaweedfs=4.18",
            )

    def start(self) -> None:
        def weed(name: str, role: str, folder_flag: str, *flags: str) -> None:
            (self.folder / name).mkdir()
            loopback = ("-ip=127.0.0.1", "-ip.bind=127.0.0.1")
            self.services.start(name, [WEED, role, *loopback, f"{folder_flag}={self.folder / name}", *flags])

        weed("master", "master", "-mdir", "-peers=none", "-telemetry=false", "-defaultReplication=002")
        for number in range(3):
            weed(f"volume{number}", "volume", "-dir", f"-master={MASTER}", f"-port={8080 + number}", "-max=100")
        weed(
            "filer",
            "filer",
            "-defaultStoreDir",
            f"-master={MASTER}",
            "-maxMB=64",
            "-defaultReplicaPlacement=002",
        )
        self.services.wait_until(
            "three volume servers", lambda: "fid" in json.loads(call(*CURL, f"http://{MASTER}/dir/assign"))
        )
        self.services.wait_until("the filer", lambda: call(*CURL, "--upload-file", __file__, f"{FILER}/ready"))

    def trials(self, row: Row) -> Iterator[Trial]:
        url = f"{FILER}/words"

        def put() -> None:
            call(*CURL, "--upload-file", self.workspace.input("words"), f"{url}?fsync=true")

        def read_back() -> str:
            return self.workspace.digest(row.name, *CURL, url)

        def load(work: Work) -> str:
            query = {"create": "?fsync=true", "read": "", "stat": "?metadata=true"}[work.operation]
            return self.load_driver("--url", f"{FILER}/{{}}{query}")(work)

        match row.name:
            case "idle":
                yield idle()
            case "put":
                yield self.transfer(put, lambda: call("curl", "--silent", "--request", "DELETE", url), read_back)
            case "get":
                put()
                yield self.transfer(lambda: call(*CURL, "--output", "/dev/null", url), lambda: None, read_back)
            case operation:
                yield self.small_operations(operation, load)
