"""The report's page."""

from __future__ import annotations

import importlib.resources
import itertools
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.pipelines.report import charts, compare
from recordmill.pipelines.report.profile import ColumnProfile, Profile, profile_of

_MOST_DIFFERENT = 8


def render(paths: Sequence[str]) -> str:
    profiles = [profile_of(path) for path in paths]
    names = dict.fromkeys(name for profile in profiles for name in profile.columns)
    columns = [_column(number, name, profiles) for number, name in enumerate(names)]
    different = sorted(columns, key=lambda column: -column["distance"])[:_MOST_DIFFERENT]
    source = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["commas"] = "{:,}".format
    environment.filters["percent"] = "{:.1%}".format
    return environment.from_string(source).render(
        datasets=[
            {
                "label": label,
                "profile": profile,
                "colour": charts.COLOURS[number % len(charts.COLOURS)],
                "bytes": sum(profile.shard_bytes.values()),
                "lengths": _token_lengths(profile),
                "chart": charts.shard_chart(list(profile.shard_rows.values()) or [0], number),
            }
            for number, (label, profile) in enumerate(zip(_labels(profiles), profiles, strict=True))
        ],
        columns=columns,
        different=[column for column in different if column["distance"] > 0],
        sample_size=resources.sizes().profiled_values,
    )


def _token_lengths(profile: Profile) -> list[int]:
    """The median, the 99th percentile and the longest, in the sample."""
    lengths = profile.columns[profile.text.column].lengths if profile.text.column else None
    if not (lengths and lengths.seen):
        return []
    quantiles = np.quantile(lengths.values, [0.5, 0.99, 1], method="inverted_cdf")
    return [int(quantile) for quantile in quantiles]


def _labels(profiles: Sequence[Profile]) -> list[str]:
    """The paths, less the folders that they share."""
    parts = [profile.path.split("/") for profile in profiles]
    levels = zip(*(segments[:-1] for segments in parts), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(segments[shared:]) for segments in parts]


def _column(number: int, name: str, profiles: Sequence[Profile]) -> dict[str, Any]:
    profiled = [profile.columns.get(name) for profile in profiles]
    columns = [column or ColumnProfile(pa.null()) for column in profiled]
    kind = next((column.item_kind for column in columns if column.numbers.seen), pa.null())
    times = pa.types.is_temporal(kind)
    numbers = compare.histogram([column.numbers for column in columns])
    lengths = compare.histogram([column.lengths for column in columns])
    label = "size in bytes" if kind == pa.binary() else "time, UTC" if times else "value"
    is_tokens = any(name == profile.text.column for profile in profiles)
    length_label = "length in tokens" if is_tokens else "list length"
    return {
        "id": f"column-{number}",
        "name": name,
        "distance": compare.distance(profiled, [profile.rows for profile in profiles]),
        "facts": [
            column and _facts(column, p.rows) for column, p in zip(profiled, profiles, strict=True)
        ],
        "numeric": numbers is not None,
        "charts": [
            (text, charts.histogram_chart(histogram, text, times=times and histogram is numbers))
            for histogram, text in ((numbers, label), (lengths, length_label))
            if histogram
        ],
        "top": compare.top_values([column.texts for column in columns]),
    }


def _facts(column: ColumnProfile, rows: int) -> dict[str, Any]:
    spell = charts.as_time if pa.types.is_temporal(column.item_kind) else "{:,.6g}".format
    seen = column.numbers.seen
    figures = (column.low, column.total / seen, column.high) if seen else ()
    return {
        "type": column.type_name,
        "null_rate": column.nulls / max(rows, 1),
        "figures": [spell(figure) for figure in figures] or [""] * 3,
        "not_finite": column.not_finite,
    }
