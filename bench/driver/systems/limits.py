"""What the machine allows with no framework in the way."""

from collections.abc import Iterator

from ..rows import Row
from ..trial import Trial
from ..workspace import shell, stream_commands
from .base import System


class Disk(System):
    name = "The disk, three synced files"
    rows = ("put",)
    is_reference = True

    def trials(self, row: Row) -> Iterator[Trial]:
        copies = [self.folder / f"copy-{number}" for number in range(3)]
        write = """printf '%s\\0' "${@:2}" | xargs -0 -P3 -I{} dd if="$1" of={} bs=1M conv=fsync status=none"""
        yield self.transfer(
            run=lambda: shell(write, self.workspace.input("words"), *copies),
            reset=lambda: shell('rm -f "$@"', *copies),
            read_back=lambda: self.workspace.digest(row.name, "cat", copies[-1]),
        )


class Scripts(System):
    """A Streaming row's mapper and then its reducer, with the sort between them done beforehand."""

    name = "The scripts alone, on one core"
    rows = ("users-awk", "users-python")
    is_reference = True

    def trials(self, row: Row) -> Iterator[Trial]:
        mapper, reducer = stream_commands(row.name)
        files = (self.workspace.input(row.input), self.folder / "sorted", self.folder / "output")
        shell(f'{mapper} <"$1" | LC_ALL=C sort >"$2"', *files)
        yield Trial(
            run=lambda: shell(f'{mapper} <"$1" >/dev/null && {reducer} <"$2" >"$3"', *files),
            digest=lambda: self.workspace.digest(row.name, "cat", files[2]),
            repeat=False,
        )
