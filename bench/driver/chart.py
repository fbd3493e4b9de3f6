"""Draws the main rows that have peers as an SVG: a panel of bars for each, readable on light and dark pages."""

from xml.sax.saxutils import escape

from .report import OURS, Report, figure
from .rows import WIDE, Row
from .systems import SYSTEMS
from .trial import Result

# Pixels.
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE, MARGIN = 450, 150, 200, 20, 16
COLUMNS = 2
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600; font-size: 13px }
.note { fill: #656d76; font-weight: 400 } .page { fill: #fff } .ours { fill: #0b7a75 } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 } .page { fill: #0d1117 } .ours { fill: #3fc1b9 } .peer { fill: #57606a }
}
"""


def panel(row: Row, results: list[Result], x: int, y: int) -> str:
    direction = "higher" if row.higher_is_better else "lower"
    note = f'<tspan class="note" dx="8">{direction} is better</tspan>'
    parts = [f'<g transform="translate({x} {y})"><text class="title" y="12">{escape(row.title)}{note}</text>']
    longest = max(result.value for result in results)
    for number, result in enumerate(results, 1):
        top, length = number * LINE, max(1.0, BAR_WIDTH * result.value / longest)
        kind = "ours" if result.system == OURS else "peer"
        parts += [
            f'<text y="{top + 12}">{escape(result.label)}</text>',
            f'<rect class="{kind}" x="{LABEL_WIDTH}" y="{top + 1}" width="{length:.1f}" height="14" rx="2"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{top + 12}">{figure(result.value)} {row.unit}</text>',
        ]
    return "\n".join([*parts, "</g>"])


def draw(report: Report) -> str:
    references = {system.name for system in SYSTEMS.values() if system.is_reference}
    rows = [
        (row, [result for result in results if result.system not in references]) for row, results in report.by_row()
    ]
    rows = [
        (row, results) for row, results in rows if row not in WIDE and len({result.system for result in results}) > 1
    ]
    parts, y = [], MARGIN
    for start in range(0, len(rows), COLUMNS):
        band = rows[start : start + COLUMNS]
        parts += [panel(*entry, MARGIN + column * PANEL_WIDTH, y) for column, entry in enumerate(band)]
        y += (max(len(results) for _, results in band) + 2) * LINE
    width, height = COLUMNS * PANEL_WIDTH + MARGIN, y + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}">',
            f"<title>Quern and its peers</title><style>{STYLE}</style>",
            '<rect class="page" width="100%" height="100%"/>',
            *parts,
            f'<text class="note" x="{MARGIN}" y="{y}">{escape(report.machine)}</text>',
            "</svg>\n",
        ]
    )
