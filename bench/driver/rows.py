"""The rows of the benchmark: what each measures, on which input, and in what unit."""

from dataclasses import dataclass

GB = 10**9
INPUT_BYTES = {"words": GB, "tera": 2 * GB, "log": GB}
GREP_PATTERN = "quern"
USER_PATTERN = r"&xnbc=([^|]*)\|\| HTTP"
SMALL_CLIENTS = 16


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str = "s"
    input: str = "words"

    @property
    def higher_is_better(self) -> bool:
        return self.unit in ("MB/s", "ops/s", "%")


JOBS = (
    Row("wordcount", "Word count"),
    Row("sort", "Sort", input="tera"),
    Row("grep", "Grep"),
    Row("users", "Distinct users, count", input="log"),
    Row("users-awk", "Distinct users, awk", input="log"),
    Row("users-python", "Distinct users, Python", input="log"),
    Row("tiny", "Word count of 1 KB", input="tiny"),
)
FILES = (
    Row("put", "Put, three replicas", "MB/s"),
    Row("get", "Get", "MB/s"),
)
SMALL = (
    Row("create", "4 KB creates", "ops/s"),
    Row("read", "4 KB reads", "ops/s"),
    Row("stat", "Stat", "ops/s"),
)
WEBHDFS = (
    Row("webhdfs-put", "WebHDFS write", "MB/s"),
    Row("webhdfs-get", "WebHDFS read", "MB/s"),
    Row("webhdfs-stat", "WebHDFS stat", "ops/s"),
)
FOOTPRINT = (
    Row("idle", "Idle cluster", "MiB"),
    Row("transfer-memory", "Peak memory of the put and get commands", "MiB"),
    Row("budget", "Peak memory of a task in a sort of over ten times its budget", "MiB", "tera"),
    Row("locality", "Node-local maps on six nodes", "%"),
)
FAULTS = (
    Row("failover", "Pause in writes when the leading master is killed"),
    Row("repair", "Re-replication after a chunkserver is killed", "MB/s"),
    Row("job-faults", "A job of 60 paced maps on six nodes", input="tiny"),
)

GROUPS = {
    "jobs": JOBS,
    "files": FILES,
    "small": SMALL,
    "webhdfs": WEBHDFS,
    "footprint": FOOTPRINT,
    "faults": FAULTS,
}
ROWS = {row.name: row for group in GROUPS.values() for row in group}


def select(names: list[str]) -> list[Row]:
    """The rows that `names` pick, directly or by group; all of them if there are no names."""
    return [row for group, rows in GROUPS.items() for row in rows if not names or group in names or row.name in names]
