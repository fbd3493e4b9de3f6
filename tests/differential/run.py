#!/usr/bin/env python3
"""Runs the same Streaming jobs on Hadoop's local runner and on a Quern cluster, and compares the results.

Needs a JDK and Maven, which fetches Hadoop on the first run.
"""

import argparse
import bz2
import gzip
import os
import shlex
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby, zip_longest
from pathlib import Path

import inputs
import jobs

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
DECODERS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".deflate": zlib.decompress,
}
# These only make the local runner quick.
HADOOP_SITE = {
    "mapreduce.client.completion.pollinterval": "20",
    "mapreduce.client.progressmonitor.pollinterval": "20",
    "mapreduce.task.io.sort.mb": "4",
}


@dataclass
class Job:
    name: str
    options: str
    key_end: bytes | None

    def words(self, data: Path, output: Path) -> list[str]:
        words = [word.replace("@", str(data)) for word in shlex.split(self.options)]
        return [*words, "-output", str(output / self.name)]


class Hadoop:
    """Hadoop's jars, and our two Java programs built against them."""

    def __init__(self, work: Path) -> None:
        self.work = work
        self.jars = subprocess.check_output([ROOT / "tests/hadoop/install"], text=True).strip()
        services = work / "META-INF/services"
        services.mkdir(parents=True)
        (services / "org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider").write_text("RunJobs$Provider")
        site = HADOOP_SITE | {"hadoop.tmp.dir": str(work), "mapreduce.jobtracker.staging.root.dir": str(work)}
        properties = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in site.items())
        (work / "mapred-site.xml").write_text(f"<configuration>{properties}</configuration>")
        javac = ["javac", "-proc:none", "-encoding", "UTF-8", "-cp", f"{self.jars}/*", "-d", work]
        subprocess.run([*javac, *HERE.glob("*.java")], check=True)

    def java(self, *words: str | Path) -> None:
        java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{self.work}:{self.jars}/*"]
        log = subprocess.run([*java, *words], cwd=self.work, capture_output=True, check=False)
        if log.returncode:
            sys.exit(f"{words[0]} failed:\n{log.stderr.decode(errors='replace')[-4000:]}")

    def run(self, selected: list[Job], scratch: Path) -> dict[str, int]:
        for job in selected:
            (self.work / job.name).write_text("\0".join(job.words(scratch / "in", scratch / "hadoop")))
        self.java("RunJobs", *(job.name for job in selected))
        return {job.name: int((self.work / f"{job.name}.status").read_text()) for job in selected}


def run_quern(selected: list[Job], scratch: Path, dfs: Path) -> dict[str, int]:
    """The DFS gets the inputs at the paths that they have locally, so both run the very same options."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DFS_")}
    environment["DFS_HOME"] = str(scratch / "home")

    def call(*words: str | Path, check: bool = True) -> int:
        return subprocess.run([dfs, *words], env=environment, capture_output=True, check=check).returncode

    call("up")
    try:
        call("put", scratch / "in", scratch / "in")
        call("mkdir", "-p", scratch / "quern")
        words = {job.name: job.words(scratch / "in", scratch / "quern") for job in selected}
        statuses = {name: call("job", "stream", *options, check=False) for name, options in words.items()}
        call("get", scratch / "quern", scratch / "quern")
        return statuses
    finally:
        call("down")


def read_output(directory: Path, key_end: bytes | None) -> list[tuple[str, bytes]]:
    """Each file's name and then its lines, with the values of each key sorted if their order is open."""
    result = []
    for path in sorted(directory.glob("[!.]*")):
        lines = DECODERS.get(path.suffix, bytes)(path.read_bytes()).splitlines(keepends=True)
        if key_end:
            lines = [line for _, run in groupby(lines, lambda line: line.split(key_end)[0]) for line in sorted(run)]
        result += [(path.name, line) for line in [b"", *lines]]
    return result


def difference(job: Job, scratch: Path, hadoop_status: int, quern_status: int) -> str | None:
    expected_status = jobs.STATUS.get(job.name, 0)
    if (hadoop_status, quern_status) != (expected_status, expected_status):
        return f"exit status {hadoop_status} on Hadoop and {quern_status} on Quern, expected {expected_status}"
    if expected_status:
        return None
    hadoop, quern = (read_output(scratch / system / job.name, job.key_end) for system in ("hadoop", "quern"))
    return next((f"Hadoop has {a}, Quern has {b}" for a, b in zip_longest(hadoop, quern) if a != b), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dfs", type=Path, help="the binary to test (default: build a debug one)")
    parser.add_argument("names", nargs="*", help="the jobs to run (default: all)")
    arguments = parser.parse_args()
    if not arguments.dfs:
        subprocess.run(["cargo", "build", "--quiet"], cwd=ROOT, check=True)
    dfs = (arguments.dfs or ROOT / "target/debug/dfs").resolve()

    every = {name: Job(name, options, None) for name, options in jobs.EXACT.items()}
    every |= {name: Job(name, *job) for name, job in jobs.UNORDERED_VALUES.items()}
    selected = [every[name] for name in arguments.names or every]
    with tempfile.TemporaryDirectory(prefix="quern-differential-") as name:
        scratch = Path(name)
        inputs.write_all(scratch / "in")
        hadoop = Hadoop(scratch / "work")
        hadoop.java("SequenceFiles", "write", scratch / "in/sequence")
        ours, theirs = run_quern(selected, scratch, dfs), hadoop.run(selected, scratch)
        # SequenceFiles hold a random marker, so Hadoop's reader is the judge of them.
        hadoop.java("SequenceFiles", "show", *scratch.glob("*/sequence-output*/part-*"))
        differences = {job.name: difference(job, scratch, theirs[job.name], ours[job.name]) for job in selected}
    for name, found in differences.items():
        print(f"{name:26} {found or 'same'}")
    agreed = list(differences.values()).count(None)
    print(f"{agreed} of {len(selected)} jobs agree")
    return int(agreed < len(selected))


if __name__ == "__main__":
    sys.exit(main())
