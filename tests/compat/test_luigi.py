"""Luigi's Streaming runner and HDFS client, on the commands that `dfs hadoop-home` writes."""

import subprocess
import sys
from pathlib import Path


def test_word_count(quern, tmp_path):
    quern.dfs("put", "-", "/luigi/text", stdin=b"fig pear fig\n" * 100)
    home = quern.install_hadoop()
    settings = {
        "command": home / "bin/hadoop",
        "streaming-jar": next(home.rglob("*streaming*.jar")),
        "python-executable": sys.executable,
    }
    (tmp_path / "luigi.cfg").write_text("[hadoop]\n" + "".join(f"{key}={value}\n" for key, value in settings.items()))
    done = subprocess.run(
        [sys.executable, "-m", "luigi", "--module", "luigi_word_count", "WordCount", "--local-scheduler"],
        env=quern.env | {"PYTHONPATH": str(Path(__file__).parent), "PYTHONDONTWRITEBYTECODE": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "1 ran successfully" in done.stderr, done.stderr
    assert sorted(quern.dfs("cat", "/luigi/counts/part-*").splitlines()) == [b"fig\t200", b"pear\t100"]
