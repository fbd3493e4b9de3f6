"""What faults cost Quern: a lost master or chunkserver, and slow or lost workers in the middle of a job."""

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ..rows import Row
from ..services import Services
from ..trial import Trial
from ..workspace import PROGRAMS, Workspace
from .quern_cluster import ONE_REPLICA, OUTPUT, Cluster, kill, running

WORKERS = 6
# In a short job the straggler is the last to end, and in a long one the rest catch up with it.
MAPS = {"straggler": 18, "job-faults": 60}
# At full scale.
MAP_SECONDS = 1.0
NO_BACKUPS = ("-D", "mapreduce.map.speculative=false", "-D", "mapreduce.reduce.speculative=false")


@dataclass
class Faults:
    workspace: Workspace
    services: Services

    def trials(self, row: Row) -> Iterator[Trial]:
        shape, trials = {
            "failover": (("--masters", "3"), self.failover),
            "repair": (("--nodes", "4", "--repair-after", "1s"), self.repair),
        }.get(row.name, (("--nodes", str(WORKERS), "--slots", "1"), functools.partial(self.disturbed_jobs, row.name)))
        with running(self.workspace, self.services.folder / row.name, *shape) as cluster:
            yield from trials(cluster)

    def failover(self, cluster: Cluster) -> Iterator[Trial]:
        def longest_pause() -> float:
            leader = cluster.leader("dfs-master")
            with Services(self.services.folder) as own:
                command = ["env", f"DFS_HOME={cluster.home}", str(self.workspace.tool), "pause", "/writes"]
                ask = own.converse("writer", [*command])
                ask("start")
                kill(leader)
                return float(ask("finish"))

        def restore() -> None:
            cluster.dfs("up")
            cluster.remove("/writes")

        yield Trial(longest_pause, restore)

    def repair(self, cluster: Cluster) -> Iterator[Trial]:
        """From when the master has noticed the loss until every chunk has three copies again."""
        source = cluster.store("words")
        chunks = cluster.json("locate", source)["chunks"]
        victim = chunks[0]["nodes"][0]
        lost = sum(chunk["length"] for chunk in chunks if victim in chunk["nodes"])

        def holders() -> list[list[str]]:
            return [chunk["nodes"] for chunk in cluster.json("locate", source)["chunks"]]

        def rate() -> float:
            kill(next(server for server in cluster.processes("chunkserver") if server["node"] == victim))
            self.services.wait_until("the loss to be noticed", lambda: victim not in holders()[0], 0.05)
            start = time.perf_counter()
            self.services.wait_until("the repair", lambda: all(len(nodes) == 3 for nodes in holders()), 0.05)
            return float(lost / 1e6 / (time.perf_counter() - start))

        yield Trial(rate, digest=lambda: cluster.digest("repair", source), repeat=False)

    def disturbed_jobs(self, row: str, cluster: Cluster) -> Iterator[Trial]:
        lines = self.services.folder / f"{row}-lines"
        lines.mkdir()
        for number in range(MAPS[row]):
            (lines / str(number)).write_text(f"{number}\t{number}\n")
        cluster.dfs("put", lines, "/lines")
        seconds = max(0.2, MAP_SECONDS * self.workspace.scale)
        slow = cluster.processes("mr-worker")[0]["dir"]

        def job(slow_folder: str = "/nowhere", *settings: str) -> None:
            mapper = f"{PROGRAMS}/paced_map.sh {seconds} {slow_folder}"
            paths = ("-input", "/lines", "-output", OUTPUT)
            cluster.dfs("job", "stream", *ONE_REPLICA, *settings, *paths, "-mapper", mapper, "-numReduceTasks", 2)

        def job_losing(role: str) -> None:
            victim = cluster.processes(role)[0]
            with ThreadPoolExecutor() as background:
                done = background.submit(job)
                time.sleep(0.45 * seconds * MAPS[row] / WORKERS)
                kill(victim)
                cluster.dfs("up")
                done.result()

        variants: dict[str, Callable[[], None]] = {
            "undisturbed": job,
            "a worker ten times slower": functools.partial(job, slow),
            "the same without backup tasks": functools.partial(job, slow, *NO_BACKUPS),
        }
        if row == "job-faults":
            variants["a worker killed and restarted"] = functools.partial(job_losing, "mr-worker")
            variants["mr-master killed and restarted"] = functools.partial(job_losing, "mr-master")
        for variant, run in variants.items():
            yield Trial(run, cluster.remove, lambda: cluster.digest(row), repeat=False, variant=variant)
