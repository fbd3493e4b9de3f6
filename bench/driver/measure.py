"""Wall time, CPU and memory of every process in the benchmark's process table, except the driver's own."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

MIB = 1 << 20
# Seconds. Sampling takes CPU from the system being measured, so it is sparse.
SAMPLE_INTERVAL = 0.1


@dataclass
class Usage:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    # The largest sum of resident sets in any sample.
    peak_mib: float = 0.0


def processes() -> list[psutil.Process]:
    return [process for process in psutil.process_iter() if process.pid not in (1, os.getpid())]


def cpu_seconds() -> float:
    """CPU used so far. That of ended processes is found with the parents that reaped them."""
    total = 0.0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.children_user + times.children_system
            if process.pid != os.getpid():
                total += times.user + times.system
    return total


def memory_mib(pid: int, file: str, field: str) -> float:
    """A field of /proc/PID/FILE, or 0 once the process has ended."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) / 1024
    return 0.0


@contextlib.contextmanager
def sampling(interval: float, field: str) -> Iterator[list[dict[int, float]]]:
    """Collects a memory field of each process, by pid, at every interval and once more at the end."""
    samples: list[dict[int, float]] = []
    done = threading.Event()

    def sample() -> None:
        while True:
            last = done.wait(interval)
            samples.append({process.pid: memory_mib(process.pid, "status", field) for process in processes()})
            if last:
                return

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def measuring() -> Iterator[Usage]:
    """Yields a `Usage` that is filled in when the block ends."""
    usage, cpu_before = Usage(), cpu_seconds()
    with sampling(SAMPLE_INTERVAL, "VmRSS") as samples:
        start = time.perf_counter()
        yield usage
        usage.seconds = time.perf_counter() - start
    usage.cpu_seconds = cpu_seconds() - cpu_before
    usage.peak_mib = max(sum(sample.values()) for sample in samples)
