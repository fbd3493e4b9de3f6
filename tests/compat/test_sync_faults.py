"""`dfs sync` with an HDFS that is in use, partly closed to the caller, and failing."""

import json
import random
import signal
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import requests

FILES = {f"part {number}+%é": random.Random(number).randbytes(50_000) for number in range(20)}
SLOWLY = ("--rate", "200K", "--parallel", "1")


class Trial:
    """A directory on HDFS, and its copy under the same name on Quern."""

    def __init__(self, hdfs, quern, local, name):
        self.hdfs, self.quern, self.local = hdfs, quern, local
        self.dir = f"/{name}"
        self.source = f"webhdfs://{hdfs.pair}{self.dir}"
        self.target = f"hdfs://{self.dir}"

    def on_hdfs(self, *words):
        status, out, err = self.hdfs.shell(*words)
        assert status == 0, err
        return out

    def write_locally(self, files):
        for name, contents in files.items():
            (self.local / "up" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.local / "up" / name).write_bytes(contents)
        return self.local / "up"

    def fill(self, files):
        self.on_hdfs("-D", "dfs.replication=2", "-put", self.write_locally(files), self.dir)

    def start(self, *words, **env):
        command = [self.quern.binary, "sync", "--json", *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.quern.env | env, text=True, **pipes)

    def sync(self, *words, status=0, **env):
        """Returns the totals and the messages."""
        return ended(self.start(*words, **env), status)

    def await_first_copy(self, process):
        while b"part" not in self.quern.shell("-ls", self.dir)[1]:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)

    def copied(self):
        down = self.local / f"down-{time.monotonic_ns()}"
        self.quern.dfs("get", self.dir, down)
        return {str(path.relative_to(down)): path.read_bytes() for path in down.rglob("*") if path.is_file()}


def ended(process, status=0):
    out, err = process.communicate()
    assert process.returncode == status, err
    return json.loads(out or "null"), err


@contextmanager
def paused(process):
    """Holds a sync where it is, however slow HDFS is to do what should happen meanwhile."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.fixture
def trial(ha_hdfs, quern, tmp_path):
    return Trial(ha_hdfs, quern, tmp_path, tmp_path.name)


@pytest.mark.parametrize("through", ["pair", "httpfs"])
def test_all_that_can_be_read_of_an_open_file_is_copied(trial, through):
    source, log = f"webhdfs://{getattr(trial.hdfs, through)}{trial.dir}", f"{trial.dir}/log"
    for command in (("create", log), ("write", "a" * 1_000), ("write", "b" * 99_000)):
        trial.on_hdfs(*command)
    assert int(trial.on_hdfs("-stat", "%b", log)) == 1_000, "the NameNode's length lags"
    assert f"`{log}' is still open" in trial.sync(source, trial.target)[1]
    assert trial.copied() == {"log": b"a" * 1_000 + b"b" * 99_000}
    assert trial.sync("--checksum", source, trial.target)[0]["copied"] == 0

    # Appending to a file that has been copied changes neither its listed length nor its time.
    trial.on_hdfs("close")
    trial.sync(source, trial.target)
    trial.on_hdfs("append", log)
    trial.on_hdfs("write", "c")
    trial.sync(source, trial.target)
    trial.on_hdfs("close")
    assert trial.copied()["log"][99_999:] == b"bc"


@pytest.mark.parametrize("through", ["pair", "httpfs"])
def test_a_copy_is_no_wider_than_its_acl(trial, through):
    trial.fill({"shared": b"", "all but ann": b"", "dir/plain": b""})
    trial.on_hdfs("-setfacl", "--set", "user::rw-,user:ann:rw-,group::---,other::---", f"{trial.dir}/shared")
    trial.on_hdfs("-setfacl", "-m", "user:ann:---", f"{trial.dir}/all but ann")
    trial.on_hdfs("-setfacl", "--set", "user::rwx,group:ops:rwx,group::r-x,other::---", f"{trial.dir}/dir")
    trial.sync(f"webhdfs://{getattr(trial.hdfs, through)}{trial.dir}", trial.target)
    modes = trial.quern.dfs("stat", "%a %n", f"{trial.dir}/*", f"{trial.dir}/dir/plain")
    assert modes == b"600 all but ann\n750 dir\n600 shared\n644 plain\n"


def test_what_cannot_be_listed_is_named_and_its_copy_is_kept(trial):
    trial.fill({"a/file": b"a", "closed/file": b"kept", "z/file": b"z"})
    source = f"webhdfs://ann@{trial.hdfs.pair}{trial.dir}"
    trial.sync(source, trial.target)
    trial.on_hdfs("-chmod", "700", f"{trial.dir}/closed", f"{trial.dir}/a/file")
    trial.on_hdfs("-put", "-", f"{trial.dir}/z/new")
    link = f"{trial.hdfs.url}/webhdfs/v1{trial.dir}/link?op=CREATESYMLINK&destination=/&{trial.hdfs.credential}"
    requests.put(link).raise_for_status()

    messages = trial.sync("--delete", source, trial.target, status=1)[1]
    assert all(f"`{trial.dir}/{name}'" in messages for name in ("closed", "link", "a/file")), messages
    assert trial.copied() == {"a/file": b"a", "closed/file": b"kept", "z/file": b"z", "z/new": b"from stdin\n"}
    assert trial.quern.dfs("stat", "%a", f"{trial.dir}/closed") == b"700\n"


def test_a_file_that_is_replaced_during_the_run_is_not_copied_in_part(trial):
    trial.fill(FILES | {"z": b"old"})
    process = trial.start(*SLOWLY, trial.source, trial.target)
    trial.await_first_copy(process)
    with paused(process):
        trial.on_hdfs("-put", "-f", "-", f"{trial.dir}/z")
    assert f"`{trial.dir}/z'" in ended(process, status=1)[1]
    assert trial.copied() == FILES


def test_tls_on_default_settings(trial):
    create = f"https://{trial.hdfs.addresses[2]}/webhdfs/v1/x?op=CREATE&{trial.hdfs.credential}"
    datanode = urlsplit(requests.put(create, verify=trial.hdfs.certificate, allow_redirects=False).headers["Location"])
    trust = ssl.create_default_context(cafile=trial.hdfs.certificate)
    with trust.wrap_socket(socket.create_connection(("localhost", datanode.port)), server_hostname="localhost") as tls:
        assert tls.version() == "TLSv1.2"
    url, files = f"swebhdfs://{trial.hdfs.secure_pair}{trial.dir}", {"secret": b"for the wire"}
    assert "certificate" in trial.sync(url, trial.target, status=1)[1]
    trial.sync(trial.write_locally(files), url, SSL_CERT_FILE=trial.hdfs.certificate)
    trial.sync(url, trial.target, SSL_CERT_FILE=trial.hdfs.certificate)
    assert trial.copied() == files


def test_httpfs_as_a_target_has_its_files_replaced(trial):
    target = f"webhdfs://{trial.hdfs.httpfs}{trial.dir}"
    local = trial.write_locally({"a b+c": b"old", "surplus": b""})
    trial.sync(local, target)
    (local / "surplus").unlink()
    trial.sync("--delete", trial.write_locally({"a b+c": b"newer"}), target)
    assert trial.on_hdfs("-ls", "-C", trial.dir).decode() == f"{trial.dir}/a b+c\n"
    assert trial.on_hdfs("-cat", f"{trial.dir}/a b+c") == b"newer"


def test_a_token_that_lapses_is_replaced(trial):
    trial.fill(FILES)
    api, issued = f"http://{trial.hdfs.httpfs}/webhdfs/v1/?{trial.hdfs.credential}", trial.local / "issued"
    source = f"webhdfs://{trial.hdfs.httpfs}{trial.dir}"
    command = f"curl -sf '{api}&op=GETDELEGATIONTOKEN' | tee {issued}"
    process = trial.start(*SLOWLY, source, trial.target, DFS_SOURCE_TOKEN_COMMAND=command)
    trial.await_first_copy(process)
    with paused(process):
        first = json.loads(issued.read_text())["Token"]["urlString"]
        requests.put(f"{api}&op=CANCELDELEGATIONTOKEN&token={first}").raise_for_status()
    ended(process)
    assert trial.copied() == FILES and first not in issued.read_text()

    refusal = trial.sync(source, trial.target, status=1, DFS_SOURCE_TOKEN=first)[1]
    assert "a command that prints one" in refusal and first not in refusal


def test_a_failover_is_waited_for(trial):
    trial.fill(FILES)
    process = trial.start(*SLOWLY, trial.source, trial.target)
    trial.await_first_copy(process)
    with paused(process):
        trial.on_hdfs("standby", "0")
    try:
        latecomer = trial.start(trial.source, trial.local / "late")
        assert "is a standby" in latecomer.stderr.readline()
    finally:
        trial.on_hdfs("active", "1")
    ended(process)
    assert trial.copied() == FILES
    assert ended(latecomer)[0]["copied"] == len(FILES)
    trial.on_hdfs("standby", "1")
    trial.on_hdfs("active", "0")


def test_a_dead_datanode_is_avoided(trial):
    """It comes last, since the DataNode stays dead."""
    trial.fill(FILES)
    trial.on_hdfs("stop-datanode")
    trial.sync(trial.source, trial.target)
    assert trial.copied() == FILES
    assert trial.sync(trial.target, f"{trial.source}-back")[0]["copied"] == len(FILES)
    assert trial.sync("--checksum", trial.source, f"{trial.source}-back")[0]["unchanged"] == len(FILES)
