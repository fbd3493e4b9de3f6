"""Quern, timed as users run it: whole `dfs` commands against a default three-node cluster."""

import functools
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from ..measure import processes, sampling
from ..rows import FAULTS, INPUT_BYTES, ROWS, SMALL_CLIENTS, Row
from ..trial import Trial, idle
from ..workspace import call, shell
from .base import System
from .quern_cluster import ONE_REPLICA, OUTPUT, Cluster, job_command, running
from .quern_faults import Faults

BUDGET_MIB = 64
LISTED_ENTRIES = 1_000_000
PATTERN_OPERATIONS = 20_000
# The log that an incremental job reads, as a multiple of the usual one.
HISTORY = 4
# Seconds. Only memory counts in the rows that use this, so they can afford to look often.
CLOSE_WATCH = 0.005


def largest_new_process(work: Callable[[], object]) -> float:
    """The highest peak memory among the processes that start during `work`."""
    servers = {process.pid for process in processes()}
    with sampling(CLOSE_WATCH, "VmHWM") as samples:
        work()
    return max(mib for sample in samples for pid, mib in sample.items() if pid not in servers)


class Quern(System):
    name = "Quern"
    rows: ClassVar[tuple[str, ...]] = tuple(ROWS)

    @functools.cached_property
    def cluster(self) -> Cluster:
        return self.services.enter_context(running(self.workspace, self.folder / "default"))

    def trials(self, row: Row) -> Iterator[Trial]:
        if row not in FAULTS and row.name != "locality":
            return self.on_default_cluster(row)
        # These rows start clusters of other shapes, and the default one must not count towards their figures.
        self.services.close()
        self.__dict__.pop("cluster", None)
        return Faults(self.workspace, self.services).trials(row) if row in FAULTS else self.locality()

    def on_default_cluster(self, row: Row) -> Iterator[Trial]:
        cluster = self.cluster
        load = self.load_driver(env=cluster.env)
        match row.name:
            case "idle":
                yield idle()
            case "put":
                yield self.transfer(
                    run=lambda: cluster.dfs("put", self.workspace.input("words"), "/put"),
                    reset=lambda: cluster.remove("/put"),
                    read_back=lambda: cluster.digest(row.name, "/put"),
                )
            case "get":
                source = cluster.store("words")
                yield self.transfer(
                    run=lambda: shell('"$1" cat "$2" >/dev/null', self.workspace.dfs, source, env=cluster.env),
                    reset=lambda: None,
                    read_back=lambda: cluster.digest(row.name, source),
                )
            case "create" | "read" | "stat":
                yield self.small_operations(row.name, load)
            case "webhdfs-put" | "webhdfs-get" | "webhdfs-stat":
                credential = f"delegation={cluster.dfs('token', 'show').strip()}"
                yield self.webhdfs_trial(row, cluster.json("status")["webhdfs"], credential, load)
            case "random-reads":
                yield self.pattern(cluster.store("words"), "random-reads", self.workspace.input("words"))
            case "records":
                yield replace(self.pattern("/records", "records"), reset=lambda: cluster.remove("/records"))
            case "incremental-grep" | "incremental-few" | "incremental-many":
                yield from self.incremental(row)
            case "listing":
                yield self.listing()
                cluster.remove("/entries")
            case "local":
                yield self.local(row)
            case "own-binary":
                source, binary = cluster.store(row.input), self.workspace.dfs.parent / "examples/wordcount"
                built_in = job_command(row.job, source)
                yield self.job(row, built_in, "built in")
                yield self.job(row, ("job", "run", str(binary), *built_in[3:]), "examples/jobs/wordcount.rs")
            case "sort-large":
                yield self.large_sort(row)
            case "transfer-memory":
                yield from self.transfer_memory(0.25)
                yield from self.transfer_memory(1)
            case "budget":
                yield self.budget()
            case _:
                parts = ("--reducers", str(row.parts)) if row.parts else ()
                yield self.job(row, (*job_command(row.job, cluster.store(row.input)), *parts))

    def job(self, row: Row, command: tuple[str, ...], variant: str = "") -> Trial:
        cluster = self.cluster
        run = functools.partial(cluster.dfs, *command)
        return Trial(run, cluster.remove, lambda: cluster.digest(row.job), warm_up=True, variant=variant)

    def large_sort(self, row: Row) -> Trial:
        """The input is made straight into one replica, to spare the disk."""
        size, workspace = round(10 * INPUT_BYTES[row.input] * self.workspace.scale), self.workspace
        generate = (workspace.tool, "generate", row.input, size)
        shell('"${@:2}" | "$1" put -D dfs.replication=1 - /large', workspace.dfs, *generate, env=self.cluster.env)

        def digest() -> str:
            found = self.cluster.digest(row.job)
            if found != workspace.digest("input", *generate):
                raise RuntimeError("the output's lines are not the input's")
            return found

        return replace(self.job(row, job_command(row.job, "/large")), digest=digest, warm_up=False, repeat=False)

    def pattern(self, path: str, *pattern: str | Path) -> Trial:
        count = round(PATTERN_OPERATIONS * self.workspace.scale / SMALL_CLIENTS) * SMALL_CLIENTS
        sizes = ("--clients", SMALL_CLIENTS, "--count", count // SMALL_CLIENTS)
        command = (self.workspace.tool, "pattern", path, *sizes, *pattern)
        return Trial(lambda: count / float(call(*command, env=self.cluster.env)), warm_up=True)

    def incremental(self, row: Row) -> Iterator[Trial]:
        """The newest 1% is stored afresh before each run, so no earlier run has mapped it."""
        cluster = self.cluster
        paths = ("--input", "/history", "--input", "/newest", "--output", OUTPUT, "--overwrite")
        cluster.remove()
        for day in range(HISTORY):
            cluster.dfs("put", *ONE_REPLICA, self.workspace.input(row.input), f"/history/{day}")
        for variant, flags in (("--incremental", ("--incremental",)), ("in full", ())):
            yield Trial(
                run=functools.partial(cluster.dfs, "job", "run", *row.options, *paths, *ONE_REPLICA, *flags),
                reset=lambda: cluster.dfs("put", "-f", self.workspace.input(row.input, HISTORY / 100), "/newest"),
                digest=lambda: cluster.digest(row.name),
                warm_up=True,
                variant=variant,
            )
        cluster.remove("/history")

    def listing(self) -> Trial:
        count, env = round(LISTED_ENTRIES * self.workspace.scale), self.cluster.env
        call(self.workspace.tool, "pattern", "/entries", "--count", count, "entries", env=env)
        script = '[ "$("$1" ls /entries | grep -c /entry-)" = "$2" ]'
        return Trial(lambda: shell(script, self.workspace.dfs, count, env=env))

    def local(self, row: Row) -> Trial:
        output = self.folder / "output"
        paths = ("--input", self.workspace.input(row.input), "--output", output)
        return Trial(
            run=lambda: self.cluster.dfs("job", "run", row.job, "--local", *paths),
            reset=lambda: shutil.rmtree(output, ignore_errors=True),
            digest=lambda: self.workspace.digest(row.job, "cat", *output.glob("part-*")),
            warm_up=True,
        )

    def transfer_memory(self, share: float) -> Iterator[Trial]:
        source, copy = self.workspace.input("tera", share), self.folder / "copy"
        self.cluster.remove("/put")
        for command in (("put", source, "/put"), ("get", "/put", copy)):
            run = functools.partial(largest_new_process, functools.partial(self.cluster.dfs, *command))
            yield Trial(run, repeat=False, variant=f"{command[0]} {source.stat().st_size / 1e6:.0f} MB")
        shell('cmp "$1" "$2" && rm "$2"', source, copy)

    def budget(self) -> Trial:
        """With one reducer, a single task sorts the whole input."""
        cluster = self.cluster
        limits = ("--reducers", "1", "-D", f"mapreduce.task.io.sort.mb={BUDGET_MIB}")
        command = (*job_command("sort", cluster.store("tera")), *limits)
        return Trial(
            run=lambda: largest_new_process(lambda: cluster.dfs(*command)),
            reset=cluster.remove,
            digest=lambda: cluster.digest("sort"),
            repeat=False,
            variant=f"{BUDGET_MIB} MiB budget",
        )

    def locality(self) -> Iterator[Trial]:
        with running(self.workspace, self.folder / "six", "--nodes", 6) as cluster:
            command = job_command("wordcount", cluster.store("words"))

            def local_share() -> float:
                maps = cluster.json(*command)["maps"]
                return float(100 * maps["node_local"] / maps["total"])

            yield Trial(local_share, cluster.remove, lambda: cluster.digest("wordcount"))
