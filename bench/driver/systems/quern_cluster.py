"""A local Quern cluster, driven through the `dfs` command as a user would."""

import contextlib
import json
import os
import shutil
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..rows import GREP_PATTERN, USER_PATTERN
from ..workspace import CORES, Workspace, call, stream_commands

OUTPUT = "/output"
BUILT_INS = {
    "wordcount": ("wordcount",),
    "tiny": ("wordcount",),
    "sort": ("sort",),
    "grep": ("grep", "--pattern", GREP_PATTERN),
    "users": ("count", "--pattern", USER_PATTERN),
}
ONE_REPLICA = ("-D", "dfs.replication=1")


def job_command(row: str, source: str) -> tuple[str, ...]:
    if row in BUILT_INS:
        return ("job", "run", *BUILT_INS[row], "--input", source, "--output", OUTPUT, *ONE_REPLICA)
    mapper, reducer = stream_commands(row)
    programs = ("-mapper", mapper, "-reducer", reducer, "-numReduceTasks", str(CORES))
    return ("job", "stream", *ONE_REPLICA, "-input", source, "-output", OUTPUT, *programs)


@dataclass(frozen=True)
class Cluster:
    workspace: Workspace
    home: Path

    @property
    def env(self) -> dict[str, str]:
        return {"DFS_HOME": str(self.home)}

    def dfs(self, *arguments: str | Path | int) -> str:
        return call(self.workspace.dfs, *arguments, env=self.env)

    def json(self, *arguments: str | Path | int) -> Any:
        return json.loads(self.dfs(*arguments, "--json"))

    def store(self, kind: str) -> str:
        """Puts an input, unless it is there already, and returns its path."""
        try:
            self.dfs("stat", f"/{kind}")
        except RuntimeError:
            self.dfs("put", self.workspace.input(kind), f"/{kind}")
        return f"/{kind}"

    def remove(self, path: str = OUTPUT) -> None:
        self.dfs("rm", "-r", "-f", "-skipTrash", path)

    def digest(self, row: str, pattern: str = f"{OUTPUT}/part-*") -> str:
        return self.workspace.digest(row, self.workspace.dfs, "cat", pattern, env=self.env)

    def processes(self, role: str) -> list[dict[str, Any]]:
        return [process for process in self.json("status")["processes"] if process["role"] == role]

    def leader(self, role: str) -> dict[str, Any]:
        return next(process for process in self.processes(role) if process["leader"])


def kill(process: dict[str, Any]) -> None:
    os.kill(process["pid"], signal.SIGKILL)


@contextlib.contextmanager
def running(workspace: Workspace, home: Path, *options: str | int) -> Iterator[Cluster]:
    cluster = Cluster(workspace, home)
    cluster.dfs("up", *options)
    try:
        yield cluster
    finally:
        cluster.dfs("down")
    shutil.rmtree(home)
