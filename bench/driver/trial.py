"""One system's go at one row, and how repeated runs of it become a result."""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .measure import Usage, measuring, memory_mib, processes
from .rows import Row
from .workspace import CACHE

# Seconds. A trial is not repeated once it has run for this long: slow peers would take hours.
PATIENCE = 30.0
IDLE_SECONDS = 5.0
# Clusters delete in the background, and some never do. This is how long, and down to what, that is waited for.
DELETION_SECONDS = 4.0
LEFTOVER_BYTES = 10_000_000


@dataclass
class Trial:
    # The timed work. It may return the row's figure as a float; otherwise that comes from the wall time.
    run: Callable[[], object]
    # Untimed, before each run.
    reset: Callable[[], object] = lambda: None
    # Fingerprints the last run's output, for comparison with the other systems'.
    digest: Callable[[], str] | None = None
    # For a rate: how much one run gets done.
    amount: float | None = None
    warm_up: bool = False
    repeat: bool = True
    # Tells apart several trials of one system in one row.
    variant: str = ""


@dataclass
class Result:
    row: str
    system: str
    variant: str
    # The median run's figure and usage.
    value: float
    usage: Usage
    digest: str | None = None
    values: list[float] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.system}, {self.variant}" if self.variant else self.system


def settle(free: int) -> None:
    """No run pays for an earlier one: waits until its files are deleted, and what remains is written back."""
    give_up = time.monotonic() + DELETION_SECONDS
    while shutil.disk_usage(CACHE).free < free - LEFTOVER_BYTES and time.monotonic() < give_up:
        time.sleep(0.02)
    os.sync()


def perform(row: Row, system: str, trial: Trial, runs: int) -> Result:
    trial.reset()
    free = shutil.disk_usage(CACHE).free
    if trial.warm_up:
        trial.run()
    done: list[tuple[float, Usage]] = []
    while len(done) < (runs if trial.repeat else 1) and sum(usage.seconds for _, usage in done) < PATIENCE:
        if done or trial.warm_up:
            trial.reset()
        settle(free)
        with measuring() as usage:
            figure = trial.run()
        if not isinstance(figure, float):
            figure = trial.amount / usage.seconds if trial.amount else usage.seconds
        done.append((figure, usage))
    # Of an even number of runs, the better middle one counts.
    value, usage = sorted(done, key=lambda run: run[0], reverse=row.higher_is_better)[(len(done) - 1) // 2]
    digest = trial.digest() if trial.digest else None
    return Result(row.name, system, trial.variant, value, usage, digest, [figure for figure, _ in done])


def idle() -> Trial:
    """Watches whatever is running. Its figure is proportional memory, which counts shared pages once."""

    def watch() -> float:
        time.sleep(IDLE_SECONDS)
        return sum(memory_mib(process.pid, "smaps_rollup", "Pss") for process in processes())

    return Trial(watch, reset=lambda: time.sleep(2), repeat=False)
