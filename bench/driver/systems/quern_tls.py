"""Quern as it runs across machines: three nodes joined with `dfs init` and `dfs serve`, speaking TLS."""

import functools
import re
import shutil
import tempfile
from pathlib import Path

from .quern import Quern
from .quern_cluster import Cluster

NODES = 3
FIRST_PORT = 7400


class Tls(Quern):
    name = "Quern over TLS"
    rows = ("put", "get", "sort")
    is_reference = True

    @functools.cached_property
    def cluster(self) -> Cluster:
        # Such a cluster runs tasks as another user, who must be able to reach the program and the folders.
        root = Path(self.services.enter_context(tempfile.TemporaryDirectory(prefix="quern-tls-")))
        root.chmod(0o755)
        dfs = Path(shutil.copy(self.workspace.dfs, root))
        cluster = Cluster(self.workspace, root / "home")

        def node(number: int) -> list[str | Path | int]:
            address: list[str | int] = ["--advertise", "127.0.0.1", "--port", FIRST_PORT + 10 * number]
            return ["--dir", root / f"n{number}", "--node", f"n{number}", "--slots", 2, *address]

        join = re.findall(r"DFS_JOIN_TOKEN=\S+", cluster.dfs("init", *node(0)))
        self.services.start("n0", [dfs, "serve", *node(0)])
        self.services.wait_until("the master", lambda: cluster.dfs("df"))
        for number in range(1, NODES):
            masters = f"--masters=127.0.0.1:{FIRST_PORT}"
            self.services.start(f"n{number}", ["env", *join, dfs, "serve", masters, *node(number)])

        def has_all_replicas() -> bool:
            cluster.dfs("put", "-f", __file__, "/probe")
            return len(cluster.json("locate", "/probe")["chunks"][0]["nodes"]) == NODES

        self.services.wait_until("three chunkservers", has_all_replicas)
        return cluster
