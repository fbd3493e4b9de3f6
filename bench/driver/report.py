"""A run's results: saved as JSON, compared, and printed as a Markdown table."""

import json
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from .measure import Usage
from .rows import ROWS, Row
from .trial import Result
from .workspace import CORES

OURS = "Quern"


def describe_machine() -> str:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    model = models[0].partition(":")[2].strip() if models else platform.machine()
    return f"{CORES} cores of {model}, {psutil.virtual_memory().total / 2**30:.0f} GiB"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def advantage(row: Row, ours: Result, theirs: Result) -> float:
    """How many times better `ours` is. Below 1, it is worse."""
    return ours.value / theirs.value if row.higher_is_better else theirs.value / ours.value


@dataclass
class Report:
    machine: str
    scale: float
    results: list[Result] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> "Report":
        saved = json.loads(path.read_text())
        results = [Result(**result | {"usage": Usage(**result["usage"])}) for result in saved["results"]]
        return cls(saved["machine"], saved["scale"], results)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def add(self, new: Result) -> None:
        self.results = [old for old in self.results if (old.row, old.label) != (new.row, new.label)] + [new]

    def by_row(self) -> list[tuple[Row, list[Result]]]:
        """Each measured row with its results, Quern's first."""
        ordered = sorted(self.results, key=lambda result: result.system != OURS)
        rows = [(row, [result for result in ordered if result.row == row.name]) for row in ROWS.values()]
        return [(row, results) for row, results in rows if results]

    def disagreements(self) -> list[str]:
        return [
            f"{row.title}: outputs differ: " + "; ".join(f"{result.label} gave {result.digest}" for result in results)
            for row, results in self.by_row()
            if len({result.digest for result in results} - {None}) > 1
        ]

    def table(self) -> str:
        lines = [
            ["Row", "System", "Result", "Ratio", "Wall s", "CPU s", "Peak MiB", "Runs"],
            ["---", "---", *["--:"] * 6],
        ]
        for row, results in self.by_row():
            first = results[0]
            for result in results:
                compared = first.system == OURS and result is not first and row.name != "transfer-memory"
                lines.append(
                    [
                        row.title if result is first else "",
                        result.label,
                        f"{figure(result.value)} {row.unit}",
                        f"{figure(advantage(row, first, result))}x" if compared else "",
                        figure(result.usage.seconds),
                        f"{result.usage.cpu_seconds:.2f}",
                        f"{result.usage.peak_mib:,.0f}",
                        str(len(result.values)),
                    ]
                )
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = [str.ljust] * 2 + [str.rjust] * 6
        body = (
            "| " + " | ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)) + " |"
            for line in lines
        )
        return "\n".join([f"{self.machine}; scale {self.scale:g}", "", *body])
