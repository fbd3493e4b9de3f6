"""`dfs sync` from and to a real HDFS."""

import getpass
import json
import random
import subprocess
import time

FILES = {
    f"day {day}/part-{part}": random.Random(day * 10 + part).randbytes(1_500_000)
    for day in range(4)
    for part in range(5)
}
FILES |= {"empty": b"", "odd/a+b 5%é": b"odd"}


def listing(server):
    status, out, _ = server.shell("-ls", "-R", "/moving")
    assert status == 0
    return out.decode().splitlines()


def test_an_interrupted_move_resumes_and_is_identical(hdfs, quern, tmp_path):
    for name, contents in FILES.items():
        (tmp_path / "up" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "up" / name).write_bytes(contents)
    for command in (
        ("-put", tmp_path / "up", "/moving"),
        ("-mkdir", "/moving/nothing here"),
        ("-chown", "-R", "ann:staff", "/moving/day 1"),
        ("-chmod", "-R", "750", "/moving/day 2"),
        ("-touch", "-m", "-t", "20200102:030405", "/moving/day */*"),
    ):
        assert hdfs.shell(*command)[0] == 0
    sync = ["sync", f"webhdfs://{getpass.getuser()}@{hdfs.address}/moving", "hdfs:///moving", "--json"]

    with subprocess.Popen([quern.binary, *sync, "--rate", "4M", "--parallel", "1"], env=quern.env) as first:
        # A copy gets its source's time once it is whole and checked.
        while b" 2020-01-02 " not in quern.shell("-ls", "-R", "/moving")[1]:
            assert first.poll() is None, "the first run ended before any file arrived"
            time.sleep(0.05)
        first.kill()
    resumed = json.loads(quern.dfs(*sync))
    assert resumed["copied"] > 0 and resumed["unchanged"] > 0

    assert listing(quern) == listing(hdfs)
    quern.dfs("get", "/moving", tmp_path / "down")
    assert {name: (tmp_path / "down" / name).read_bytes() for name in FILES} == FILES
    assert json.loads(quern.dfs(*sync))["copied"] == 0


def test_hdfs_as_a_target_keeps_modes_and_is_known_under_two_names(hdfs, quern, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/secret").write_bytes(b"kept")
    (tmp_path / "sub/secret").chmod(0o640)
    tree = f"webhdfs://{getpass.getuser()}@{hdfs.address}/twice"
    quern.dfs("sync", tmp_path, tree)

    sync = [quern.binary, "sync", "--delete", f"{tree}/sub", tree.replace("127.0.0.1", "localhost")]
    assert b"overlap" in subprocess.run(sync, env=quern.env, capture_output=True).stderr
    assert hdfs.shell("-stat", "%a %n", "/twice/sub/*")[1] == b"640 secret\n"
