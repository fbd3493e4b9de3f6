"""Starting, awaiting and stopping the peers' long-lived processes."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from .workspace import Command

START_TIMEOUT = 180.0


class Services(contextlib.ExitStack):
    """Processes that log into one folder, and are killed with their children on leaving the block."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.running: dict[str, subprocess.Popen[str]] = {}

    def start(self, name: str, command: Command, talk: bool = False) -> "subprocess.Popen[str]":
        log: IO[str] = self.enter_context((self.folder / f"{name}.log").open("w"))
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            stdin=subprocess.PIPE if talk else subprocess.DEVNULL,
            stdout=subprocess.PIPE if talk else log,
            stderr=log,
            text=True,
            start_new_session=True,
        )
        self.running[name] = process
        self.callback(kill_group, process)
        return process

    def death_of(self, name: str) -> RuntimeError:
        return RuntimeError(f"{name} died: {(self.folder / f'{name}.log').read_text()[-2000:]}")

    def wait_until(self, what: str, ready: Callable[[], object], interval: float = 0.2) -> None:
        """Polls until `ready` gives something true. An error counts as not yet, unless a process has died."""
        deadline = time.monotonic() + START_TIMEOUT
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError, RuntimeError):
                if ready():
                    return
            for name, process in self.running.items():
                if process.poll() is not None:
                    raise self.death_of(name)
            time.sleep(interval)
        raise TimeoutError(f"gave up waiting for {what}")

    def converse(self, name: str, command: Command) -> Callable[..., str]:
        """Starts a process that stays warm between requests: a line of tab-separated words in, a line out."""
        process = self.start(name, command, talk=True)

        def ask(*words: object) -> str:
            assert process.stdin and process.stdout
            print(*words, sep="\t", file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise self.death_of(name)
            return answer.strip()

        return ask


def kill_group(process: "subprocess.Popen[str]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
