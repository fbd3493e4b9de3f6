"""What the driver needs of a system, and the trials that several systems share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar

from ..rows import SMALL_CLIENTS, Row
from ..services import Services
from ..trial import Trial
from ..workspace import Workspace, call

CURL = ("curl", "--silent", "--show-error", "--fail", "--location")
# Reads and stats are quicker than creates, so they go over the files several times.
PASSES = {"create": 1, "read": 2, "stat": 5}

# Does `count` of an operation on the files of a directory, from many clients; returns the seconds taken.
Load = Callable[[str, str, int], str]


class System(ABC):
    name: ClassVar[str]
    rows: ClassVar[tuple[str, ...]]
    # A point of reference, such as what the machine allows, is no competitor and stays out of the chart.
    is_reference: ClassVar[bool] = False

    def __init__(self, workspace: Workspace, services: Services) -> None:
        self.workspace = workspace
        self.services = services
        self.folder = services.folder
        self.fresh_names: Iterator[str] = (f"small-{number}" for number in itertools.count())

    @classmethod  # noqa: B027
    def install(cls) -> None:
        """Fetches the system into the cache, unless it is there. This alone may use the network."""

    def start(self) -> None:  # noqa: B027
        """Starts what all of the system's rows need. `services` stops it."""

    @abstractmethod
    def trials(self, row: Row) -> Iterator[Trial]:
        """Sets a row up and yields its trials. Each is finished before the next is asked for."""

    def small_operations(self, operation: str, load: Load, variant: str = "") -> Trial:
        files = self.workspace.small_files
        count = files * PASSES[operation]
        directories = self.fresh_names
        if operation != "create":
            directory = next(directories)
            load("create", directory, files)
            directories = itertools.repeat(directory)
        return Trial(lambda: count / float(load(operation, next(directories), count)), warm_up=True, variant=variant)

    def load_driver(self, *target: str, env: dict[str, str] | None = None) -> Load:
        sizes = ("--clients", SMALL_CLIENTS, "--files", self.workspace.small_files)
        return lambda operation, directory, count: call(
            self.workspace.tool, "load", operation, directory, "--count", count, *sizes, *target, env=env
        )

    def transfer(self, run: Callable[[], object], reset: Callable[[], object], read_back: Callable[[], str]) -> Trial:
        """A put or get of the words input. Each system gets a first, untimed run."""
        return Trial(run, reset, read_back, amount=self.workspace.megabytes("words"), warm_up=True)

    def webhdfs_trial(self, row: Row, address: str, credential: str, load_files: Load) -> Trial:
        """The same HTTP clients against any WebHDFS server. `credential` is a query parameter."""
        source, url = self.workspace.input("words"), f"{address}/webhdfs/v1/webhdfs"
        if row.name == "webhdfs-stat":
            stat = self.load_driver("--url", f"{address}/webhdfs/v1/{{}}?op=GETFILESTATUS&{credential}")
            return self.small_operations("stat", lambda op, *rest: (stat if op == "stat" else load_files)(op, *rest))
        read = (*CURL, f"{url}?op=OPEN&{credential}")

        def put() -> None:
            create = f"{url}?op=CREATE&overwrite=true&{credential}"
            location = call("curl", "--silent", "--request", "PUT", "--write-out", "%{redirect_url}", create)
            call(*CURL, "--upload-file", source, location)

        def read_back() -> str:
            return self.workspace.digest(row.name, *read)

        if row.name == "webhdfs-put":
            return self.transfer(
                put, lambda: call(*CURL, "--request", "DELETE", f"{url}?op=DELETE&{credential}"), read_back
            )
        put()
        return self.transfer(lambda: call(*read, "--output", "/dev/null"), lambda: None, read_back)
