"""The rows of the benchmark: what each measures, on which input, and in what unit."""

from dataclasses import dataclass

GB = 10**9
INPUT_BYTES = {"words": GB, "tera": 2 * GB, "log": GB}
# Every other input.
WIDE_BYTES = GB // 4
MANY_FILES = 100_000
GREP_PATTERN = "quern"
USER_PATTERN = r"&xnbc=([^|]*)\|\| HTTP"
SMALL_CLIENTS = 16


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str = "s"
    input: str = "words"
    # The job row whose work this one does on another input, and the arguments of a job of its own.
    like: str = ""
    options: tuple[str, ...] = ()
    # Files of output, if the system is not to choose. DuckDB always writes one.
    parts: int = 0

    @property
    def job(self) -> str:
        return self.like or self.name

    @property
    def higher_is_better(self) -> bool:
        return self.unit in ("MB/s", "ops/s", "%")


def counting(parameter: str) -> tuple[str, ...]:
    return ("count", "--pattern", rf"{parameter}=(\d+)")


JOBS = (
    Row("wordcount", "Word count"),
    Row("sort", "Sort", input="tera"),
    Row("grep", "Grep"),
    Row("users", "Distinct users, count", input="log"),
    Row("users-awk", "Distinct users, awk", input="log"),
    Row("users-python", "Distinct users, Python", input="log"),
    Row("tiny", "Word count of 1 KB", input="tiny"),
)
WIDE = (
    Row("sort-prefixed", "Sort, long shared prefixes", input="prefixed", like="sort"),
    Row("sort-ascending", "Sort, already sorted", input="ascending", like="sort"),
    Row("sort-equal", "Sort, all lines equal", input="equal", like="sort"),
    Row("sort-huge", "Sort, 1 MB lines", input="huge", like="sort"),
    Row("sort-reducers", "Sort into 1,000 parts", input="distinct", like="sort", parts=1000),
    Row("count-hot", "Word count, one hot key", input="hot", like="wordcount"),
    Row("count-distinct", "Word count, all keys distinct", input="distinct", like="wordcount"),
    Row("count-gzip", "Word count, one gzip file", input="words.gz", like="wordcount"),
    Row("count-files", "Word count, 100,000 files", input="words.d", like="wordcount"),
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
PATTERNS = (
    Row("random-reads", "Random 4 KB reads of one large file", "ops/s"),
    Row("records", "Synced 100-byte records appended to one file", "ops/s"),
    Row("listing", "Listing a million entries of one directory"),
    Row("local", "Word count with --local", like="wordcount"),
    Row("own-binary", "Word count, built in and as a user's binary", like="wordcount"),
)
INCREMENTAL = (
    Row("incremental-grep", "A filter, after 1% more log", input="log", options=("grep", "--pattern", "campaign=7&")),
    Row("incremental-few", "A count of 1,000 keys, after 1% more log", input="log", options=counting("campaign")),
    Row("incremental-many", "A count of 100,000 keys, after 1% more log", input="log", options=counting("page")),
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
    Row("straggler", "A job of 18 paced maps on six nodes", input="tiny"),
    Row("job-faults", "A job of 60 paced maps on six nodes", input="tiny"),
)
# Needs 60 GB of disk, and so runs only when it is named.
LARGE_SORT = Row("sort-large", "Sort, ten times the input", input="tera", like="sort")

GROUPS = {
    "jobs": JOBS,
    "wide": WIDE,
    "files": FILES,
    "small": SMALL,
    "patterns": PATTERNS,
    "incremental": INCREMENTAL,
    "webhdfs": WEBHDFS,
    "footprint": FOOTPRINT,
    "faults": FAULTS,
    "large": (LARGE_SORT,),
}
ROWS = {row.name: row for group in GROUPS.values() for row in group}


def select(names: list[str]) -> list[Row]:
    """The rows that `names` pick, directly or by group; all but the large ones if there are no names."""
    names = names or [group for group in GROUPS if group != "large"]
    return [row for group, rows in GROUPS.items() for row in rows if group in names or row.name in names]
