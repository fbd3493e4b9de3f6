"""Where things are: the checkout, the cache of peers and inputs, and one run's scratch folder."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .rows import INPUT_BYTES, MANY_FILES, SMALL_CLIENTS, WIDE_BYTES

BENCH = Path(__file__).resolve().parent.parent
CHECKOUT = BENCH.parent
PROGRAMS = BENCH / "programs"
DISTINCT_USERS = CHECKOUT / "examples/distinct-users"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quern"
CORES = len(os.sched_getaffinity(0))
TINY_BYTES = 1000
SMALL_FILES = 4_000
# How generated lines are stored, by the suffix of the input's name: plain, compressed, or as a folder of files.
PACKINGS = {
    "": 'cat >"$4.partial"',
    "gz": 'gzip -1 >"$4.partial"',
    "d": f'(mkdir "$4.partial" && split --line-bytes={WIDE_BYTES // MANY_FILES} -a 6 - "$4.partial/")',
}

Command = list[str | Path | int]


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def call(*command: str | Path | int, env: dict[str, str] | None = None, cwd: Path | None = None) -> str:
    """Runs a command to its end and returns its stdout. A failure carries the end of its stderr."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | (env or {}), cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    if done.returncode:
        raise RuntimeError(f"`{' '.join(words)[:400]}` exited with {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def shell(script: str, *arguments: str | Path | int, env: dict[str, str] | None = None) -> str:
    """Runs a pipeline in which every stage must succeed. Paths go in as `$1`…, so nothing needs quoting."""
    return call("bash", "-o", "pipefail", "-c", script, "bash", *arguments, env=env)


def stream_commands(row: str) -> tuple[str, str]:
    """The mapper and reducer of a Streaming row, the same for every system."""
    runner, suffix = ("mawk -f", "awk") if row == "users-awk" else (f"{sys.executable} -I", "py")
    return f"{runner} {DISTINCT_USERS}/map.{suffix}", f"{runner} {DISTINCT_USERS}/reduce.{suffix}"


@dataclass(frozen=True)
class Workspace:
    dfs: Path
    scale: float
    scratch: Path

    @property
    def tool(self) -> Path:
        return self.dfs.with_name("quern-bench")

    def input(self, kind: str, share: float = 1.0) -> Path:
        """The input of that kind, generated on first use and then kept."""
        size = round(INPUT_BYTES.get(kind, WIDE_BYTES) * self.scale * share)
        if kind == "tiny":
            kind, size = "words", TINY_BYTES
        kind, dot, packing = kind.partition(".")
        path = CACHE / "inputs" / f"{kind}-{size}{dot}{packing}"
        if not path.exists():
            note(f"Generating {path}")
            path.parent.mkdir(parents=True, exist_ok=True)
            script = f'rm -rf "$4.partial" && "$1" generate "$2" "$3" | {PACKINGS[packing]} && mv "$4.partial" "$4"'
            shell(script, self.tool, kind, size, path)
        return path

    def megabytes(self, kind: str) -> float:
        return self.input(kind).stat().st_size / 1e6

    @property
    def small_files(self) -> int:
        """How many files the small-operation rows work on: the same number for each client."""
        return max(1, round(SMALL_FILES * self.scale / SMALL_CLIENTS)) * SMALL_CLIENTS

    def digest(self, row: str, *producer: str | Path | int, env: dict[str, str] | None = None) -> str:
        """A fingerprint of the lines that `producer` prints. Those of the sort row must also be in order."""
        script = '"${@:2}" | "$1" digest' + (" --sorted" if row == "sort" else "")
        return shell(script, self.tool, *producer, env=env).strip()
