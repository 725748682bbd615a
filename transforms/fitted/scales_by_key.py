"""A scale for each key: fitting them, their file, and applying them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import items
from recordmill.engine.compute.batch import Batch, Stream, anonymous
from recordmill.engine.compute.fields import named_values, require_field, with_replaced
from recordmill.engine.compute.lists import for_each_item, map_items, null_like
from recordmill.engine.physical.build_context import BroadcastRef
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.transforms.fitted.header import file_header
from recordmill.transforms.fitted.moments import Moments
from recordmill.transforms.fitted.numbers import Floats, as_floats, known_values, nothing_to_fit
from recordmill.transforms.fitted.values_file import (
    ENTRY,
    Places,
    as_text,
    can_list,
    read_values,
    require_room,
    write_values,
)
from recordmill.transforms.relational.group_by import GroupBy

_FORMAT_VERSION = 3
_NUMBERS = pa.schema([("column", pa.int32()), ("key", pa.string()), ("x", pa.float64())])
_ENTRIES = pa.schema([*ENTRY, ("subtract", pa.float64()), ("divide", pa.float64())])
_MOMENTS = {
    "count": "count(*)",
    "mean": "avg(x)",
    "variance": "var_pop(x)",
    "min": "min(x)",
    "max": "max(x)",
}


def can_be_key(kind: pa.DataType) -> bool:
    return can_list(kind) or kind in (pa.date32(), pa.null())


def described(moments: Moments, method: str) -> dict[str, Any]:
    """One column's entry in the fitted file."""
    count, mean, squares, low, high = moments
    deviation = math.sqrt(squares / count)
    subtract, divide = (mean, deviation) if method == "z_score" else (low, high - low)
    facts = {"count": count, "mean": mean, "std": deviation, "min": low, "max": high}
    return facts | {"subtract": subtract, "divide": divide if low < high else 1.0}


def scaled(subtract: float | Floats, divide: float | Floats, values: pa.Array) -> pa.Array:
    return null_like(((as_floats(values) - subtract) / divide).astype(np.float32), values)


def fit(
    builder: PlanBuilder,
    names: Sequence[str],
    key: Sequence[str],
    method: str,
    load: Callable[[str], Any],
) -> BroadcastRef:
    numbers = builder.map(functools.partial(_numbers, names, key), _NUMBERS)
    groups = GroupBy(key=["column", "key"], columns=_MOMENTS).aggregation(_NUMBERS).build(numbers)
    return groups.broadcast(functools.partial(_save, names, key, method), load)


def _spelt(batch: pa.RecordBatch, key: Sequence[str]) -> pa.Array:
    """Each key as one text: its values between bars, with \\N for a null."""
    texts = []
    for name, values in zip(key, named_values(batch, key), strict=True):
        text = as_text(values, name)
        if values.type in (pa.string(), pa.binary()):
            text = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), "|", "\\|")
        texts.append(text.fill_null("\\N"))
    return pc.binary_join_element_wise(*texts, "|") if texts[1:] else texts[0]


def _numbers(
    names: Sequence[str], key: Sequence[str], stream: Stream, context: TaskContext
) -> Stream:
    for rows in stream:
        keys = _spelt(rows.data, key)
        for number, name in enumerate(names):
            values, column = known_values(rows, name, context.label), rows.data[name]
            owners = for_each_item(np.arange(rows.size), column)
            own = keys.take(owners[~np.isnan(as_floats(items(column)))])
            columns = [np.full(len(values), number, np.int32), own, values]
            yield anonymous(pa.record_batch(columns, schema=_NUMBERS))


def _save(
    names: Sequence[str],
    key: Sequence[str],
    method: str,
    groups: Partition,
    context: TaskContext,
    target: str,
) -> None:
    schema = pa.schema([("column", pa.int32()), *((name, pa.float64()) for name in _MOMENTS)])
    table = pa.Table.from_batches((g.data.drop_columns("key").cast(schema) for g in groups), schema)
    numbers, *moments = (column.to_numpy() for column in table.columns)
    columns = {}
    for number, name in enumerate(names):
        counts, means, variances, lows, highs = (own[numbers == number] for own in moments)
        if not len(counts):
            raise nothing_to_fit(context.label, name)
        mean = float(np.average(means, weights=counts))
        squares = float((counts * (variances + np.square(means - mean))).sum())
        overall = int(counts.sum()), mean, squares, float(lows.min()), float(highs.max())
        columns[name] = described(overall, method) | {"size": len(counts)}
    header = file_header("scale", columns, _FORMAT_VERSION, method=method, key=list(key))
    write_values(target, header, _ENTRIES, _entries(names, method, groups), columnar=False)


def _entries(names: Sequence[str], method: str, groups: Partition) -> Iterator[pa.RecordBatch]:
    for batch, _ in groups:
        mean, variance, low, high = (batch[name].to_numpy() for name in list(_MOMENTS)[1:])
        subtract, divide = (mean, np.sqrt(variance)) if method == "z_score" else (low, high - low)
        columns = pa.array(names).take(batch["column"]), batch["key"]
        divide = np.where((low < high) & (divide > 0), divide, 1.0)
        yield pa.record_batch([*columns, subtract, divide], schema=_ENTRIES)


class Scales:
    """By column, where each key stands, and what to subtract and divide by. Place 0 is for all."""

    def __init__(self, path: str, header: Mapping[str, Any]) -> None:
        columns = header["columns"]
        require_room(path, (own["size"] for own in columns.values()))
        self.key = [str(name) for name in header["key"]]
        self.places = {name: Places(own["size"]) for name, own in columns.items()}
        found = {
            n: [np.array([[own["subtract"], own["divide"]]], float)] for n, own in columns.items()
        }
        for name, batch in read_values(path, header, _ENTRIES):
            self.places[name].add(batch["value"])
            found[name].append(np.column_stack([batch["subtract"], batch["divide"]]))
        for places in self.places.values():
            places.require_full()
        self.numbers = {name: np.concatenate(parts).T.copy() for name, parts in found.items()}


def apply(names: Sequence[str], schema: pa.Schema, rows: Batch, _: object, side: Scales) -> Batch:
    keys, columns = _spelt(rows.data, side.key), {}
    for name in names:
        path = require_field(schema, name, "columns")
        column = path.values(rows.data)
        subtract, divide = side.numbers[name][
            :, for_each_item(side.places[name].find(keys), column)
        ]
        columns[path] = map_items(column, functools.partial(scaled, subtract, divide))
    return with_replaced(rows, schema, columns)
