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


def wait_until(what: str, ready: Callable[[], object], interval: float = 0.2) -> None:
    """Polls until `ready` gives something true. An error counts as not yet."""
    deadline, cause = time.monotonic() + START_TIMEOUT, None
    while time.monotonic() < deadline:
        try:
            if ready():
                return
        except (OSError, RuntimeError) as error:
            cause = error
        time.sleep(interval)
    raise TimeoutError(f"gave up waiting for {what}") from cause


class Services(contextlib.ExitStack):
    """Processes that log into one folder, and are killed with their children on leaving the block."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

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
        self.callback(kill_group, process)
        return process

    def converse(self, name: str, command: Command) -> Callable[..., str]:
        """Starts a process that stays warm between requests: a line of tab-separated words in, a line out."""
        process = self.start(name, command, talk=True)

        def ask(*words: object) -> str:
            assert process.stdin and process.stdout
            print(*words, sep="\t", file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise RuntimeError(f"{name} died: {(self.folder / f'{name}.log').read_text()[-2000:]}")
            return answer.strip()

        return ask


def kill_group(process: "subprocess.Popen[str]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
