"""One Quern cluster and one real HDFS, shared by all tests."""

import getpass
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

HERE = Path(__file__).parent
STDIN = b"from stdin\n"
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class Quern:
    def __init__(self, folder):
        self.binary = os.environ["DFS_BINARY"]
        self.hadoop_home = folder / "hadoop"
        self.token_file = folder / "quern.token"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("DFS_")}
        self.env["DFS_HOME"] = str(folder / "home")

    def start(self):
        self.dfs("up")
        self.url = json.loads(self.dfs("status", "--json"))["webhdfs"]
        self.address = self.url.removeprefix("http://")
        self.token = self.dfs("token", "show").decode().strip()
        self.credential = f"delegation={self.token}"
        self.token_file.write_bytes(requests.get(f"{self.url}/webhdfs/v1/?op=GETTOKENFILE&{self.credential}").content)

    def dfs(self, *words, stdin=b""):
        return subprocess.run(
            [self.binary, *words], env=self.env, input=stdin, stdout=subprocess.PIPE, check=True
        ).stdout

    def install_hadoop(self):
        if not self.hadoop_home.exists():
            self.dfs("hadoop-home", self.hadoop_home)
        return self.hadoop_home

    def shell(self, *words):
        command = [self.install_hadoop() / "bin/hadoop", "fs", *words]
        done = subprocess.run(command, env=self.env, input=STDIN, capture_output=True)
        return done.returncode, done.stdout, done.stderr


class Hdfs:
    def __init__(self, process):
        self.process = process
        self.addresses = [f"127.0.0.1:{port}" for port in process.stdout.readline().split()]
        self.address = self.addresses[0]
        self.url = f"http://{self.address}"
        self.credential = f"user.name={getpass.getuser()}"

    def shell(self, *words):
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        status, out, err = self.process.stdout.readline().rstrip("\n").split("\t")
        return int(status) % 256, bytes.fromhex(out), bytes.fromhex(err)


@pytest.fixture(scope="session")
def quern(tmp_path_factory):
    cluster = Quern(tmp_path_factory.mktemp("quern"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.dfs("down")


@contextmanager
def real_hdfs(folder, *arguments):
    # The servers insist on their web pages' folders, which Maven's jars leave out.
    for application in ("hdfs", "datanode", "static"):
        (folder / "webapps" / application).mkdir(parents=True)
    (folder / "log4j.properties").write_text("log4j.rootLogger=OFF\n")
    jars = subprocess.check_output([HERE.parent / "hadoop/install"], text=True).strip()
    flags = [*QUICK_JVM.split(), "--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", f".:{jars}/*"]
    flags.append("-Djava.util.logging.config.file=/dev/null")
    with subprocess.Popen(
        ["java", *flags, HERE / "RealHdfs.java", *arguments],
        cwd=folder,
        env=os.environ | {"LC_ALL": "C.UTF-8"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        yield Hdfs(process)


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    with real_hdfs(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture(scope="module")
def ha_hdfs(tmp_path_factory):
    """Two NameNodes, three DataNodes and HttpFS, with TLS on Hadoop's default settings."""
    folder = tmp_path_factory.mktemp("ha-hdfs")
    store = ["-keystore", folder / "keys.p12", "-storepass", "for-a-test", "-alias", "hdfs"]
    names = ["-dname", "CN=localhost", "-ext", "SAN=dns:localhost,ip:127.0.0.1"]
    subprocess.run(["keytool", "-genkeypair", "-keyalg", "RSA", *store, *names], check=True)
    subprocess.run(["keytool", "-exportcert", "-rfc", "-file", folder / "trust.pem", *store], check=True)
    settings = {"location": folder / "keys.p12", "password": "for-a-test", "keypassword": "for-a-test"}
    properties = "".join(
        f"<property><name>ssl.server.keystore.{name}</name><value>{value}</value></property>"
        for name, value in settings.items()
    )
    (folder / "ssl-server.xml").write_text(f"<configuration>{properties}</configuration>")
    with real_hdfs(folder, "ha") as server:
        server.certificate = folder / "trust.pem"
        server.pair = ",".join(server.addresses[0:2])
        server.secure_pair = ",".join(server.addresses[2:4])
        server.httpfs = server.addresses[4]
        yield server


@pytest.fixture(scope="session")
def java_env(quern):
    """What a Java client needs in order to reach Quern."""
    return os.environ | {"HADOOP_TOKEN_FILE_LOCATION": str(quern.token_file), "JAVA_TOOL_OPTIONS": QUICK_JVM}
