"""`Impute`: a fitted value in place of each missing one."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import items
from recordmill.casts import cast
from recordmill.engine.compute.batch import Batch, Stream, anonymous, with_columns
from recordmill.engine.compute.fields import named_field, require_field, with_types
from recordmill.engine.compute.lists import map_items, replace_items, with_item_type
from recordmill.engine.logical.bound_step import BatchFunction, BoundStep, Column
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BroadcastRef
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.errors import DataError
from recordmill.schema import is_number, item_type, parse_type, require_new_column, type_name
from recordmill.transforms.fitted.base import FittedColumns, FittedStep
from recordmill.transforms.fitted.header import file_header, read_header, reporting_damage
from recordmill.transforms.fitted.moments import merged_moments, moments_of
from recordmill.transforms.fitted.numbers import as_floats, known_values, nothing_to_fit, save_fit
from recordmill.transforms.relational.group_by import GroupBy

_KIND = "impute"
_VALUES = pa.schema(
    [("column", pa.int32()), ("number", pa.float64()), ("text", pa.string()), ("n", pa.int64())]
)
_Fills = Mapping[str, pa.Scalar]


@step
class Impute(FittedStep):
    """Replaces null and NaN with a value that it learns. A mean or a median makes a float."""

    _wire_name = "Impute"
    _kind = _KIND
    _own_options = ("indicator",)

    method: Literal["mean", "median", "most_frequent"] = "mean"
    """`most_frequent` also takes text, booleans and times. Of several, it takes the least."""
    indicator: bool = False
    """Add a column `C_missing` for each column `C`."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        bound = super().bind(*inputs)
        names = self._names(inputs[0]) if self.indicator else []
        paths = {_flag(name): require_field(inputs[0], name, "columns") for name in names}
        flags = {n: Column.of([path.column], definition=str(path)) for n, path in paths.items()}
        return dataclasses.replace(bound, columns={**bound.columns, **flags})

    @property
    def _method(self) -> str:
        return str(self._saved.get("method")) if self._saved else self.method

    def _objection_to(self, field: pa.Field) -> str | None:
        kind = item_type(field.type)
        if pa.types.is_null(kind) or is_number(kind):
            return None
        start = f"column '{field.name}' is {type_name(kind)}"
        if kind not in (pa.string(), pa.bool_(), pa.date32()) and not pa.types.is_timestamp(kind):
            return f"{start}, which impute does not take."
        if self._method != "most_frequent":
            return f"{start}, which has no {self._method}. Use `method: most_frequent`."
        return None

    def _schema(self, columns: FittedColumns, *fitted_on: pa.Schema) -> pa.Schema:
        given, kinds, flags = columns.given, {}, []
        for name in columns.names:
            whole = named_field(given, name).type
            kind = item_type(named_field(fitted_on[0], name).type if fitted_on else whole)
            if self._method != "most_frequent":
                kind = kind if kind == item_type(whole) == pa.float32() else pa.float64()
            elif self._saved:
                with reporting_damage(_KIND):
                    kind = parse_type(self._saved["columns"][name]["type"])
            kinds[require_field(given, name, "columns")] = with_item_type(whole, kind)
            if self.indicator:
                require_new_column(given.names, _flag(name), "indicator")
                flags.append(pa.field(_flag(name), with_item_type(whole, pa.bool_())))
        return pa.schema([*with_types(given, kinds), *flags])

    def _stored_options(self, names: Sequence[str]) -> dict[str, Any]:
        return super()._stored_options(names) | {"indicator": self.indicator}

    def _fit(self, builder: PlanBuilder, columns: FittedColumns) -> BroadcastRef:
        names = columns.names
        if self.method == "mean":
            return moments_of(builder, names).broadcast(
                functools.partial(_save_means, names), _load
            )
        kinds = {name: item_type(builder.schema.field(name).type) for name in names}
        counts = builder.map(functools.partial(_counts, names, self.method), _VALUES)
        summing = GroupBy(key=_VALUES.names[:3], columns={"n": "sum(n)"}).aggregation(_VALUES)
        save = functools.partial(_save_from_counts, kinds, self.method)
        return summing.build(counts).broadcast(save, _load)

    def _applied(
        self, columns: FittedColumns, fitted: BroadcastRef, *inputs: PlanBuilder
    ) -> PlanBuilder:
        names, schema = columns.names, inputs[0].context.schema
        apply = functools.partial(_apply, names, self.indicator, schema)
        return inputs[0].map_batches(apply, schema, columns=len(names), using=fitted)

    def _replacer(self, columns: FittedColumns, schema: pa.Schema) -> BatchFunction:
        fills = _load(self.path or "")
        return functools.partial(_apply, columns.names, self.indicator, schema, side=fills)

    @staticmethod
    def _load(path: str) -> _Fills:
        return _load(path)


def _flag(name: str) -> str:
    return f"{name}_missing"


def _counts(names: Sequence[str], method: str, stream: Stream, context: TaskContext) -> Stream:
    """Each value as a number to order it by and, unless that is exact, as a text to keep."""
    for rows in stream:
        for column, name in enumerate(names):
            values = items(rows.data[name]).drop_null()
            if method == "median" or pa.types.is_floating(values.type):
                numbers, counts = np.unique_counts(known_values(rows, name, context.label) + 0.0)
                texts = pa.repeat("", len(numbers))
            elif len(values):
                values, counts = pc.value_counts(values).flatten()
                numbers = as_floats(values) if is_number(values.type) else np.zeros(len(values))
                texts = values.cast(pa.string())
            else:
                continue
            arrays = [np.full(len(texts), column, np.int32), numbers, texts, counts]
            yield anonymous(pa.record_batch(arrays, schema=_VALUES))


def _save_means(names: Sequence[str], moments: Partition, context: TaskContext, path: str) -> None:
    merged = merged_moments(names, moments, context.label)
    columns = {name: _entry(count, mean) for name, (count, mean, *_) in merged.items()}
    save_fit(path, file_header(_KIND, columns, method="mean"))


def _entry(count: int, value: float | str, kind: pa.DataType | None = None) -> dict[str, Any]:
    return {"count": count, "value": value, "type": type_name(kind or pa.float64())}


def _save_from_counts(
    kinds: Mapping[str, pa.DataType],
    method: str,
    counts: Partition,
    context: TaskContext,
    path: str,
) -> None:
    totals = np.zeros(len(kinds), np.int64)
    for batch, _ in counts:
        np.add.at(totals, batch["column"].to_numpy(), batch["n"].to_numpy())
    if not totals.all():
        raise nothing_to_fit(context.label, list(kinds)[int(totals.argmin())])
    in_order = counts.sorted(ByColumns.parse(_VALUES.names[:3], _VALUES, ""))
    is_median = method == "median"
    found = _medians(in_order, totals) if is_median else _commonest(in_order, list(kinds.values()))
    columns = {
        name: _entry(int(total), value, None if is_median else kind)
        for (name, kind), total, value in zip(kinds.items(), totals, found, strict=True)
    }
    save_fit(path, file_header(_KIND, columns, method=method))


def _medians(in_order: Stream, totals: Any) -> list[Any]:
    firsts = np.cumsum(totals) - totals
    wanted = np.stack([firsts + (totals - 1) // 2, firsts + totals // 2])
    middles, passed = np.zeros(wanted.shape), 0
    for batch, _ in in_order:
        ends = passed + np.cumsum(batch["n"].to_numpy())
        is_here = (passed <= wanted) & (wanted < ends[-1])
        middles[is_here] = batch["number"].to_numpy()[
            np.searchsorted(ends, wanted[is_here], "right")
        ]
        passed = ends[-1]
    return list((middles / 2).sum(axis=0).tolist())


def _commonest(in_order: Stream, kinds: Sequence[pa.DataType]) -> list[Any]:
    best = [{"n": 0}] * len(kinds)
    for batch, _ in in_order:
        columns, counts = batch["column"].to_numpy(), batch["n"].to_numpy()
        for column in np.unique(columns).tolist():
            row = int((counts * (columns == column)).argmax())
            if counts[row] > best[column]["n"]:
                (best[column],) = batch.slice(row, 1).to_pylist()
    pairs = zip(best, kinds, strict=True)
    return [row["number" if pa.types.is_floating(kind) else "text"] for row, kind in pairs]


def _load(path: str) -> _Fills:
    columns = read_header(path, _KIND)["columns"]
    with reporting_damage(_KIND):
        return {
            name: pa.array([own["value"]]).cast(parse_type(own["type"]))[0]
            for name, own in columns.items()
        }


def _apply(
    names: Sequence[str], indicator: bool, schema: pa.Schema, rows: Batch, _: object, side: _Fills
) -> Batch:
    flags = {
        _flag(name): map_items(require_field(schema, name, "").values(rows.data), _is_missing)
        for name in (names if indicator else ())
    }
    fillers = {
        name: functools.partial(
            _filled, name, side[name], item_type(named_field(schema, name).type)
        )
        for name in names
    }
    plain = pa.schema(field for field in schema if field.name not in flags)
    return with_columns(replace_items(fillers, plain, rows, None), schema, flags)


def _is_missing(values: pa.Array) -> pa.Array:
    return values.is_null(nan_is_null=True)


def _filled(name: str, fill: pa.Scalar, kind: pa.DataType, values: pa.Array) -> pa.Array:
    try:
        return pc.if_else(_is_missing(values), fill.cast(kind, safe=False), cast(values, kind))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        reason = (
            f"impute was fitted on {type_name(kind)}, and these values are not that. Cast them."
        )
        raise DataError(reason, column=name) from None
