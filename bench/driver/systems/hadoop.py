"""Real Hadoop from Maven: HDFS with three DataNodes, and MapReduce on YARN over it.

Clients run in a JVM that stays warm, so Hadoop is not charged for starting the `hadoop` command.
"""

import functools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar
from xml.sax.saxutils import escape

from ..rows import GREP_PATTERN, JOBS, SMALL_CLIENTS, USER_PATTERN, Row
from ..trial import Trial, idle
from ..workspace import CHECKOUT, CORES, PROGRAMS, Command, call, stream_commands
from .base import CURL, System, Work

NAMENODE_HTTP = "http://127.0.0.1:9870"
JVM_FLAGS = ("-XX:+UseParallelGC", "--add-opens=java.base/java.lang=ALL-UNNAMED")
LOG4J = """log4j.rootLogger=WARN,stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.target=System.err
log4j.appender.stderr.layout=org.apache.log4j.SimpleLayout
"""
CONTAINER_MIB = 2048


@functools.cache
def jars() -> Path:
    return Path(call(CHECKOUT / "tests/hadoop/install").strip())


class Hdfs(System):
    name = "HDFS"
    rows: ClassVar[tuple[str, ...]] = (
        "idle",
        "put",
        "get",
        "create",
        "read",
        "stat",
        "webhdfs-put",
        "webhdfs-get",
        "webhdfs-stat",
    )

    @classmethod
    def install(cls) -> None:
        jars()

    def configure(self, site: str, settings: dict[str, object]) -> None:
        properties = "".join(
            f"<property><name>{key}</name><value>{escape(str(value))}</value></property>\n"
            for key, value in settings.items()
        )
        (self.folder / f"conf/{site}-site.xml").write_text(f"<configuration>\n{properties}</configuration>\n")

    def java(self, *arguments: str | Path) -> Command:
        return [
            "java",
            *JVM_FLAGS,
            "-cp",
            f"{self.folder}/conf:{self.folder}/jobs.jar:{jars()}/*",
            *arguments,
        ]

    def start(self) -> None:
        conf, classes = self.folder / "conf", self.folder / "classes"
        # The servers insist on their web pages' folders, which Maven's jars leave out.
        for application in ("hdfs", "datanode", "static"):
            (conf / "webapps" / application).mkdir(parents=True)
        (conf / "log4j.properties").write_text(LOG4J)
        call("javac", "-proc:none", "-cp", f"{jars()}/*", "-d", classes, *PROGRAMS.glob("*.java"))
        call("jar", "--create", "--file", self.folder / "jobs.jar", "-C", classes, ".")
        self.configure(
            "core",
            {
                "fs.defaultFS": "hdfs://127.0.0.1:8020",
                "hadoop.tmp.dir": self.folder,
                "io.file.buffer.size": 131072,
            },
        )
        self.configure(
            "hdfs",
            {
                "dfs.namenode.handler.count": SMALL_CLIENTS,
                "dfs.namenode.accesstime.precision": 0,
                # Closing a file would otherwise often pause for 400 ms.
                "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 10,
                "dfs.client.block.write.locateFollowingBlock.retries": 12,
            },
        )
        server = "org.apache.hadoop.hdfs.server"
        call(*self.java(f"{server}.namenode.NameNode", "-format"))
        self.services.start("namenode", self.java("-Xmx2g", f"{server}.namenode.NameNode"))
        for number in range(3):
            own = [f"-Ddfs.datanode.{kind}=127.0.0.1:0" for kind in ("address", "http.address", "ipc.address")]
            own.append(f"-Ddfs.datanode.data.dir={self.folder}/data{number}")
            self.services.start(f"datanode{number}", self.java("-Xmx1g", f"{server}.datanode.DataNode", *own))
        state = f"{NAMENODE_HTTP}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
        self.services.wait_until("three DataNodes", lambda: '"NumLiveDataNodes" : 3' in call(*CURL, state))
        self.ask = self.services.converse("client", self.java("-Xmx1g", "HadoopClient"))

    def digest(self, row: Row, pattern: str) -> str:
        copy = self.folder / "copy"
        self.ask("get", pattern, copy)
        return self.workspace.digest(row.name, "cat", copy)

    def load(self, sync: bool, work: Work) -> str:
        return self.ask("load", *work._replace(directory=f"/{work.directory}"), SMALL_CLIENTS, sync)

    def trials(self, row: Row) -> Iterator[Trial]:
        put = functools.partial(self.ask, "put", self.workspace.input("words"), "/words")
        read_back = functools.partial(self.digest, row, "/words")
        unsynced_load = functools.partial(self.load, False)
        durabilities = {"as it comes": False, "synced on close": True}
        match row.name:
            case "idle":
                yield idle()
            case "put":
                for variant, sync in durabilities.items():
                    trial = self.transfer(functools.partial(put, sync), lambda: self.ask("rm", "/words"), read_back)
                    yield replace(trial, variant=variant)
            case "get":
                put(False)
                yield self.transfer(lambda: self.ask("get", "/words", "/dev/null"), lambda: None, read_back)
            case "create":
                for variant, sync in durabilities.items():
                    yield self.small_operations("create", functools.partial(self.load, sync), variant)
            case "read" | "stat":
                yield self.small_operations(row.name, unsynced_load)
            case _:
                yield self.webhdfs_trial(row, NAMENODE_HTTP, "user.name=root", unsynced_load)


class Yarn(Hdfs):
    name = "Hadoop on YARN"
    rows = tuple(row.name for row in JOBS if row.name != "tiny")

    def start(self) -> None:
        super().start()
        self.configure(
            "yarn",
            {
                "yarn.resourcemanager.hostname": "127.0.0.1",
                "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
                "yarn.resourcemanager.scheduler.class": (
                    "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler"
                ),
                "yarn.application.classpath": f"{jars()}/*",
                "yarn.nodemanager.aux-services": "mapreduce_shuffle",
                "yarn.nodemanager.log-dirs": self.folder / "containers",
                # A task for each core, and the application master.
                "yarn.nodemanager.resource.memory-mb": (CORES + 1) * CONTAINER_MIB,
                "yarn.nodemanager.vmem-check-enabled": "false",
                "yarn.nodemanager.disk-health-checker.enable": "false",
            },
        )
        java_home = Path(call("sh", "-c", 'readlink -f "$(command -v java)"').strip()).parent.parent
        environment, flags = f"JAVA_HOME={java_home}", " ".join(JVM_FLAGS)
        self.configure(
            "mapred",
            {
                "mapreduce.framework.name": "yarn",
                "mapreduce.application.classpath": f"{jars()}/*",
                "mapreduce.client.completion.pollinterval": 100,
                "mapreduce.client.progressmonitor.pollinterval": 100,
                "mapreduce.job.reduces": CORES,
                "mapreduce.job.reduce.slowstart.completedmaps": 1.0,
                "mapreduce.task.io.sort.mb": 512,
                "mapreduce.reduce.input.buffer.percent": 0.7,
                "yarn.app.mapreduce.am.env": environment,
                "yarn.app.mapreduce.am.command-opts": f"-Xmx1g -XX:TieredStopAtLevel=1 {flags}",
                "yarn.app.mapreduce.am.resource.mb": CONTAINER_MIB,
                "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
            }
            | {
                f"mapreduce.{phase}.{key}": value
                for phase in ("map", "reduce")
                for key, value in (
                    ("env", environment),
                    ("java.opts", f"-Xmx1600m {flags}"),
                    ("memory.mb", CONTAINER_MIB),
                    ("speculative", "false"),
                )
            },
        )
        server = "org.apache.hadoop.yarn.server"
        for name, main in (("resourcemanager", "ResourceManager"), ("nodemanager", "NodeManager")):
            self.services.start(name, ["env", environment, *self.java("-Xmx1g", f"{server}.{name}.{main}")])
        metrics = "http://127.0.0.1:8088/ws/v1/cluster/metrics"
        self.services.wait_until(
            "a NodeManager", lambda: json.loads(call(*CURL, metrics))["clusterMetrics"]["activeNodes"]
        )
        self.submit = self.services.converse("submitter", self.java("-Xmx1g", "HadoopClient"))
        self.ask("put", self.workspace.input("tiny"), "/warm-up", False)
        self.submit("tool", "TextJobs", "grep", GREP_PATTERN, "/warm-up", "/warm-up-output")

    def trials(self, row: Row) -> Iterator[Trial]:
        source = f"/{row.input}"
        self.ask("put", self.workspace.input(row.input), source, False)
        paths, arguments = [source, "/output"], ["-Ddfs.replication=1"]
        match row.name:
            case "sort":
                tool = "org.apache.hadoop.examples.terasort.TeraSort"
            case "users-awk" | "users-python":
                mapper, reducer = stream_commands(row.name)
                tool = "org.apache.hadoop.streaming.StreamJob"
                paths = ["-input", source, "-output", "/output", "-mapper", mapper, "-reducer", reducer]
            case _:
                tool = "TextJobs"
                arguments += {"grep": ["grep", GREP_PATTERN], "users": ["count", USER_PATTERN]}.get(
                    row.name, ["wordcount", ""]
                )
        yield Trial(
            run=lambda: self.submit("tool", tool, *arguments, *paths),
            reset=lambda: self.ask("rm", "/output"),
            digest=lambda: self.digest(row, "/output/part-*"),
        )
