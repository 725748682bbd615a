"""Small charts as data URLs. They hold numbers only, so no text of the data is ever drawn."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recordmill.pipelines.report.compare import Histogram

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"]
_STYLE: Any = {"svg.hashsalt": "recordmill", "svg.fonttype": "none"}


def _axes(label: str) -> Any:
    axes = Figure(figsize=(4.4, 1.7)).add_axes((0.13, 0.28, 0.84, 0.66))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8, length=2)
    axes.set_xlabel(label, fontsize=8)
    axes.locator_params(nbins=4)
    return axes


def _data_url(axes: Any) -> str:
    drawn = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        axes.figure.savefig(drawn, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()


def histogram_chart(histogram: Histogram, label: str, *, times: bool = False) -> str:
    axes = _axes(label + (" (the outer 1% is in the end bins)" if histogram.clipped else ""))
    for number, shares in enumerate(histogram.shares):
        colour = COLOURS[number % len(COLOURS)]
        axes.stairs(shares, histogram.edges, color=colour, fill=True, alpha=0.25)
        axes.stairs(shares, histogram.edges, color=colour)
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    if times:
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.xaxis.set_major_formatter(lambda seconds, _: as_time(seconds))
    elif histogram.edges[1] - histogram.edges[0] == 1:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return _data_url(axes)


def as_time(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s"))[:-3].replace("T", " ")


def shard_chart(rows: Sequence[int], number: int) -> str:
    axes = _axes("rows in each shard")
    axes.stairs(
        rows, np.arange(len(rows) + 1) - 0.5, color=COLOURS[number % len(COLOURS)], fill=True
    )
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return _data_url(axes)
