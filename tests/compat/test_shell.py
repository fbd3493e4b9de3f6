"""Each line of shell_commands.txt through Hadoop's FsShell on a real HDFS, and through Quern's `hadoop fs`."""

import getpass
import gzip
import os
import re
import shlex
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("shell_commands.txt").read_text().splitlines()
COMMANDS = [line for line in LINES if not line.startswith("#")]
USAGE_ERROR = 255
LOCAL_FILES = {
    "small": b"one\ntwo\n",
    "large": b"".join(b"line %d\n" % number for number in range(20_000)),
    "empty": b"",
    "packed.gz": gzip.compress(b"unpacked\n", mtime=0),
    "movable": b"moved\n",
    "tree/_SUCCESS": b"",
    "tree/part-00000": b"a\t1\n",
    "tree/part-00001": b"b\t22",
    "tree/inner/leaf": b"leaf\n",
}


def transcript(server, local):
    """Runs every command. Returns what each gave, and what the local folder holds at the end."""
    for name, contents in LOCAL_FILES.items():
        (local / name).parent.mkdir(parents=True, exist_ok=True)
        (local / name).write_bytes(contents)
        os.utime(local / name, (1e9, 1e9))

    def comparable(output):
        text = output.decode().replace(str(local), "LOCAL")
        text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?", "TIME", text)
        return re.sub(r"hdfs://[\w.:]*/", "hdfs:///", text)

    outcomes = []
    for command in COMMANDS:
        words = [word.replace("LOCAL", str(local)).replace("USER", getpass.getuser()) for word in shlex.split(command)]
        status, out, err = server.shell(*words)
        # The usage text is each program's own.
        outcomes.append((status, comparable(out), bool(err) if status == USAGE_ERROR else comparable(err)))
    files = (path for path in local.rglob("*") if path.is_file() and path.suffix != ".crc")
    return outcomes, {path.relative_to(local): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def transcripts(hdfs, quern, tmp_path_factory):
    for server in (hdfs, quern):
        server.shell("-rm", "-r", "-f", "-skipTrash", "/user")
    return [transcript(server, tmp_path_factory.mktemp("local")) for server in (hdfs, quern)]


@pytest.mark.parametrize("number", range(len(COMMANDS)), ids=COMMANDS)
def test_same_status_and_output(transcripts, number):
    theirs, ours = (outcomes[number] for outcomes, _ in transcripts)
    assert ours == theirs


def test_same_local_files(transcripts):
    theirs, ours = (files for _, files in transcripts)
    assert ours == theirs
