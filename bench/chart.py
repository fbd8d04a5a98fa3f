"""Draws the rows of bench/run's tables that have a peer to beat. Usage: chart.py TABLES.md CHART.svg"""

import re
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure


def contests(tables: str) -> dict[str, tuple[float, float, bool]]:
    """The ratio, target and verdict of each row, or of its worst variant."""
    found: dict[str, tuple[float, float, bool]] = {}
    for line in tables.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        row = re.match(r"[KS]\d+", cells[0])
        if row and cells[-3].endswith("x") and not cells[-2].startswith("at most"):
            ratio, target = float(cells[-3][:-1]), float(cells[-2][:-1]) if cells[-2].endswith("x") else 1
            if row[0] not in found or ratio / target < found[row[0]][0] / found[row[0]][1]:
                found[row[0]] = ratio, target, cells[-1].startswith("met")
    return found


def main() -> None:
    rows = contests(Path(sys.argv[1]).read_text())
    if not rows:
        return
    ratios, targets, verdicts = zip(*rows.values(), strict=True)
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quantd"})
    figure = Figure((7, 1 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#4878a8" if is_met else "#d9905a" for is_met in verdicts]
    axes.barh(list(rows), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.plot(targets, list(rows), "k|", markersize=12, label="target")
    for row, (ratio, target, _) in rows.items():
        axes.text(max(ratio, target) * 1.06, list(rows).index(row), f"{ratio:.3g}x", va="center", fontsize=9)
    axes.set(xscale="log", xlabel="Times as fast as the peer, in each row's worst variant; orange is a miss")
    axes.set_xlim(min(1, *ratios) * 0.95, max(*ratios, *targets) * 1.8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(sys.argv[2], metadata={"Date": None})
    print(f"\nThe chart is {sys.argv[2]}.")


if __name__ == "__main__":
    main()
