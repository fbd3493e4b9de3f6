"""Runs Quern and its peers in turn on the same data, checks that their outputs agree, and compares them."""

import argparse
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

from . import chart, isolation, rows
from .report import Report, describe_machine, figure
from .services import Services
from .systems import SYSTEMS
from .systems.base import System
from .trial import Result, perform
from .workspace import CACHE, CHECKOUT, Workspace, call, note


def parse_arguments() -> argparse.Namespace:
    groups = "; ".join(f"{group} ({' '.join(row.name for row in members)})" for group, members in rows.GROUPS.items())
    peers = [name for name in SYSTEMS if name != "quern"]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__, epilog=f"Groups and rows: {groups}.")
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="rows or groups of rows (default: all)")
    add("--peers", default=",".join(peers), help="comma-separated, or `none` (default: %(default)s)")
    add("--no-quern", action="store_true", help="run only the peers")
    add("--scale", type=float, default=1.0, help="of the inputs: 1 is 1 GB of words (default: 1)")
    add("--runs", type=int, default=3, help="the median counts; slow trials stop early (default: 3)")
    add(
        "--dfs",
        type=Path,
        metavar="PATH",
        help="a built `dfs`, with `quern-bench` and `examples/` beside it (default: build them)",
    )
    add(
        "--out",
        type=Path,
        default=CACHE / "results",
        metavar="DIR",
        help="for results.{json,md,svg} (%(default)s)",
    )
    add("--update", action="store_true", help="keep the results in DIR that this run does not measure again")
    arguments = parser.parse_args()
    arguments.peers = [] if arguments.peers == "none" else arguments.peers.split(",")
    if unknown := (set(arguments.rows) - rows.ROWS.keys() - rows.GROUPS.keys()) | (set(arguments.peers) - set(peers)):
        parser.error(f"no such row or peer: {', '.join(sorted(unknown))}")
    if arguments.scale <= 0 or arguments.runs < 1:
        parser.error("--scale and --runs must be positive")
    return arguments


def measure(kind: type[System], workspace: Workspace, wanted: list[rows.Row], runs: int) -> Iterator[Result | str]:
    """Starts a system once and runs its rows. A row that fails gives a message, and the others go on."""
    folder = workspace.scratch / kind.__name__.lower()
    folder.mkdir()
    with Services(folder) as services:
        system = kind(workspace, services)
        system.start()
        # A cluster is watched idling before it holds any data.
        for row in sorted(wanted, key=lambda row: row.name != "idle"):
            try:
                for trial in system.trials(row):
                    yield perform(row, kind.name, trial, runs)
            except (RuntimeError, OSError) as error:
                yield f"{row.title}: {kind.name} failed: {error}"


def main() -> int:
    arguments = parse_arguments()
    names = arguments.peers if arguments.no_quern else ["quern", *arguments.peers]
    selected = rows.select(arguments.rows)
    plan = {SYSTEMS[name]: [row for row in selected if row.name in SYSTEMS[name].rows] for name in names}
    plan = {system: wanted for system, wanted in plan.items() if wanted}
    if not isolation.is_isolated():
        if not arguments.dfs:
            note("Building Quern")
            call("cargo", "build", "--release", "--workspace", "--bins", "--example", "wordcount", cwd=CHECKOUT)
        for system in plan:
            system.install()
        isolation.restart_isolated()
    isolation.configure_network()

    saved = arguments.out / "results.json"
    report = Report.load(saved) if arguments.update else Report(describe_machine(), arguments.scale)
    if report.scale != arguments.scale:
        sys.exit(f"{saved} was measured at scale {report.scale:g}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    dfs = (arguments.dfs or CHECKOUT / "target/release/dfs").resolve()
    workspace = Workspace(dfs, arguments.scale, Path(tempfile.mkdtemp(prefix="run-", dir=CACHE)))
    failures: list[str] = []
    for system, wanted in plan.items():
        earlier = len(failures)
        try:
            for outcome in measure(system, workspace, wanted, arguments.runs):
                if isinstance(outcome, str):
                    failures.append(outcome)
                    note(outcome)
                else:
                    note(f"{outcome.row}: {outcome.label}: {figure(outcome.value)} {rows.ROWS[outcome.row].unit}")
                    report.add(outcome)
                    report.save(saved)
        except (RuntimeError, OSError):
            failures.append(f"{system.name} failed: {traceback.format_exc(limit=0)}")
        if len(failures) == earlier:
            shutil.rmtree(workspace.scratch / system.__name__.lower())

    print(report.table())
    saved.with_suffix(".md").write_text(report.table() + "\n")
    saved.with_suffix(".svg").write_text(chart.draw(report))
    note(f"Saved results.json, results.md and results.svg in {arguments.out}")
    if failures:
        failures.append(f"The failed systems' data and logs are in {workspace.scratch}")
    else:
        workspace.scratch.rmdir()
    problems = failures + report.disagreements()
    for problem in problems:
        note(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
