"""Peers that read local files and do not sync their output: DuckDB, Spark and GNU grep."""

import shutil
import sys
from collections.abc import Iterator

from ..rows import GREP_PATTERN, JOBS, WIDE, Row
from ..trial import Trial
from ..workspace import shell
from .base import System


class WarmEngine(System):
    """An engine that runs each job in one long-lived process, once untimed and then timed."""

    module: str

    def start(self) -> None:
        self.ask = self.services.converse(self.module, [sys.executable, "-m", f"driver.systems.{self.module}"])

    def trials(self, row: Row) -> Iterator[Trial]:
        source, output = self.workspace.input(row.input), self.folder / "output"
        yield Trial(
            run=lambda: self.ask(row.job, source, output, row.parts),
            reset=lambda: shutil.rmtree(output, ignore_errors=True),
            digest=lambda: self.workspace.digest(row.job, "cat", *sorted(output.glob("part-*"))),
            warm_up=True,
        )


class DuckDb(WarmEngine):
    name = "DuckDB"
    rows = ("wordcount", "sort", "grep", "users", "local", *(row.name for row in WIDE))
    module = "duckdb_jobs"


class Spark(WarmEngine):
    name = "Spark, warm"
    rows = (*(row.name for row in JOBS), "sort-reducers")
    module = "spark_jobs"


class GnuGrep(System):
    name = "GNU grep"
    rows = ("grep",)

    def trials(self, row: Row) -> Iterator[Trial]:
        source, output = self.workspace.input(row.input), self.folder / "output"
        yield Trial(
            run=lambda: shell('LC_ALL=C grep -E "$1" "$2" >"$3"', GREP_PATTERN, source, output),
            digest=lambda: self.workspace.digest(row.name, "cat", output),
            warm_up=True,
        )
