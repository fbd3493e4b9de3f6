"""mrjob's Hadoop runner, on the commands that `dfs hadoop-home` writes."""

import subprocess
import sys
from pathlib import Path


def test_two_steps_with_counters(quern, tmp_path):
    (tmp_path / "text").write_text("fig pear fig\nplum fig\n" * 100)
    job = [sys.executable, Path(__file__).with_name("most_used_word.py"), "--python-bin", sys.executable]
    done = subprocess.run(
        [*job, "-r", "hadoop", "--no-conf", tmp_path / "text"],
        env=quern.env | {"HADOOP_HOME": str(quern.install_hadoop())},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, '300\t"fig"\n'), done.stderr
    assert "\ttext\n\t\tlines=200\n" in done.stderr
