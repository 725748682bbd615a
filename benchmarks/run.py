"""Runs the named cases, or all, and prints a Markdown table. It also draws the chart."""

import sys

from benchmarks import cases
from benchmarks.data import FOLDER
from benchmarks.results import MOST_MEGABYTES


def as_row(result):
    ratio = "" if result.ratio is None else f"{result.ratio:.2f}"
    verdict = result.target
    if result.target:
        limit = float(result.target.split()[-1])
        met = result.ratio >= limit if "least" in result.target else result.ratio <= limit
        verdict += "" if met else ": **missed**"
    memory = "" if result.megabytes is None else f"{result.megabytes:.0f} MB"
    memory += ": **over**" if (result.megabytes or 0) >= MOST_MEGABYTES else ""
    return f"| {result.what} | {result.figures} | {ratio} | {verdict} | {memory} |"


def draw(results, path):
    from matplotlib.figure import Figure

    shown = sorted((result for result in results if result.chart), key=lambda result: result.ratio)
    figure = Figure(figsize=(7.5, 0.5 * len(shown) + 0.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [r.chart for r in shown], [r.ratio for r in shown], color="#0072b2", height=0.6
    )
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="#555", linewidth=1)
    axes.set_xlabel("times the peer's rows per CPU second, unless it says wall time")
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(names):
    by_name = {case.__name__: case for case in cases.CASES}
    if not by_name.keys() >= set(names):
        sys.exit(f"the cases are: {' '.join(by_name)}")
    print("| Work | Ours against the peer | Ratio | Target | Our memory |\n|---|---|---|---|---|")
    results = []
    for name in names or by_name:
        for result in by_name[name]():
            results.append(result)
            print(as_row(result), flush=True)
    cases.clean_up()
    if any(result.chart for result in results):
        draw(results, FOLDER / "speed.png")


if __name__ == "__main__":
    main(sys.argv[1:])
