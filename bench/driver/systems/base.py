"""What the driver needs of a system, and the trials that several systems share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

from ..rows import SMALL_CLIENTS, Row
from ..services import Services
from ..trial import Trial
from ..workspace import Workspace, call

CURL = ("curl", "--silent", "--show-error", "--fail", "--location")
# Systems differ a thousandfold in speed, so a run of small operations lasts for a time and not for a count.
LOAD_SECONDS = 3
UNLIMITED = 10**9


class Work(NamedTuple):
    """Small operations that go round the files of a directory, until either limit is reached."""

    operation: str
    directory: str
    most: int
    files: int
    seconds: int


# Does the work from many clients, and returns the operations done a second.
Load = Callable[[Work], str]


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
        self.has_small_files = False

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
        if operation != "create" and not self.has_small_files:
            load(Work("create", "small", files, files, UNLIMITED))
            self.has_small_files = True

        def rate() -> float:
            if operation == "create":
                return float(load(Work(operation, next(self.fresh_names), UNLIMITED, UNLIMITED, LOAD_SECONDS)))
            return float(load(Work(operation, "small", UNLIMITED, files, LOAD_SECONDS)))

        return Trial(rate, warm_up=True, variant=variant)

    def load_driver(self, *target: str, env: dict[str, str] | None = None) -> Load:
        def load(work: Work) -> str:
            sizes = (
                "--count",
                work.most,
                "--files",
                work.files,
                "--seconds",
                work.seconds,
                "--clients",
                SMALL_CLIENTS,
            )
            return call(self.workspace.tool, "load", work.operation, work.directory, *sizes, *target, env=env)

        return load

    def transfer(self, run: Callable[[], object], reset: Callable[[], object], read_back: Callable[[], str]) -> Trial:
        """A put or get of the words input. Each system gets a first, untimed run."""
        return Trial(run, reset, read_back, amount=self.workspace.megabytes("words"), warm_up=True)

    def webhdfs_trial(self, row: Row, address: str, credential: str, load_files: Load) -> Trial:
        """The same HTTP clients against any WebHDFS server. `credential` is a query parameter."""
        source, url = self.workspace.input("words"), f"{address}/webhdfs/v1/webhdfs"
        if row.name == "webhdfs-stat":
            stat = self.load_driver("--url", f"{address}/webhdfs/v1/{{}}?op=GETFILESTATUS&{credential}")
            return self.small_operations("stat", lambda work: (stat if work.operation == "stat" else load_files)(work))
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
