"""`TargetEncode`: categories to the mean of a target, never counting a row's own."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, Stream, with_positions
from recordmill.engine.compute.fields import named_field, require_field, with_replaced
from recordmill.engine.compute.lists import Mappers, for_each_item, map_items
from recordmill.engine.compute.streams import POSITIONS, as_positions, sorted_ids
from recordmill.engine.logical.step import ONE_TO_ONE, step
from recordmill.engine.physical.build_context import BroadcastRef, BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning, PositionPartitioning
from recordmill.errors import ConfigError
from recordmill.options import LABEL
from recordmill.randomness import salt, scramble
from recordmill.schema import is_number, type_name
from recordmill.transforms.fitted import target_means
from recordmill.transforms.fitted.base import FittedColumns
from recordmill.transforms.fitted.listing import ListingStep
from recordmill.transforms.fitted.target_means import Means, fold_of, load_means
from recordmill.transforms.fitted.values_file import as_text

_PLACE = pa.schema([("place", pa.uint64())])


@step
class TargetEncode(ListingStep):
    """Replaces each value with the smoothed mean of `target` over its rows, as float32.

    A row that was fitted on gets the mean of the other folds. Null stays null.
    """

    _wire_name = "TargetEncode"
    _kind = target_means.KIND
    _result_type = pa.float32()
    _rows = replace(ONE_TO_ONE, is_random=True)

    target: Annotated[str | None, LABEL] = None
    """The number or bool column to average. Rows where it is null are not learnt from."""
    smoothing: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)] = 10.0
    """So many rows with the overall mean are added to each value. An unknown one gets that mean."""
    folds: Annotated[int, pydantic.Field(ge=2, le=20)] = 5
    """Into how many random parts the rows of `fit_on` fall."""
    seed: int | None = None
    """By default, the job's."""

    def _learns_from(self, given: pa.Schema, names: Sequence[str]) -> Sequence[str]:
        if self.target is None:
            raise ConfigError("this key is required.", key="target")
        if self.target in names:
            raise ConfigError("cannot also be one of `columns`.", key="target")
        return [*names, self.target]

    def _fit_sources(self, given: pa.Schema, names: Sequence[str]) -> Mapping[str, Sequence[str]]:
        return {name: self._learns_from(given, [name]) for name in names}

    def _check(self, columns: FittedColumns, *fitted_on: pa.Schema) -> None:
        super()._check(columns, *fitted_on)
        for kind in (named_field(other, self.target or "").type for other in fitted_on):
            if not (is_number(kind) or kind == pa.bool_()):
                reason = f"should be a number or a bool, not {type_name(kind)}. Derive one."
                raise ConfigError(reason, key="target")

    def _revision(self, columns: FittedColumns, *fitted_on: pa.Schema) -> int:
        targets = (named_field(other, self.target or "").type for other in fitted_on)
        return 2 if any(map(pa.types.is_decimal, targets)) else 1

    def _mappers(self, names: Sequence[str]) -> Mappers:
        means, no_fold = self._load(self.path or ""), np.array(-1)
        return {name: functools.partial(_means, means[name], name, no_fold) for name in names}

    def _salt(self, context: BuildContext) -> int:
        return salt(self._kind, context.seed(self.seed))

    def _fit(self, builder: PlanBuilder, columns: FittedColumns) -> BroadcastRef:
        *names, target = columns.learnt
        options = self.smoothing, self.folds, self._salt(builder.context), self._is_columnar
        fit = target_means.Fit(names, target, *options)
        parts = builder.map_partitions(fit.count, target_means.PARTS)
        totals = parts.map_partitions(fit.total, target_means.TOTALS, needs=HashPartitioning())
        return totals.broadcast(fit.save, functools.partial(load_means, by_fold=True))

    @staticmethod
    def _load(path: str) -> dict[str, Means]:
        return load_means(path)

    def _applied(
        self, columns: FittedColumns, fitted: BroadcastRef, *inputs: PlanBuilder
    ) -> PlanBuilder:
        builder, context = inputs[0], inputs[0].context
        names, schema = columns.names, context.schema
        overlap = context.overlap() if inputs[1:] else "none"
        encode = _Encode(names, schema, self._salt(context), self.folds)
        if overlap == "unknown":
            raise ConfigError(
                "some of the input's rows may be among those, but a step between them makes new "
                "rows, so a row's own target could leak into it. Fit on this step's own input, "
                "or encode above that step.",
                key="fit_on",
            )
        if overlap != "by id":
            batch = functools.partial(encode.batch, overlap == "all")
            return builder.map_batches(batch, schema, columns=len(names), using=fitted)
        own, others = (one.map_partitions(_hashed_ids, _PLACE) for one in inputs)
        learnt = own.map_partitions(
            _positions_in_both, POSITIONS, beside=[others], needs=HashPartitioning()
        )
        encoded = builder.map_partitions(
            encode.partition, schema, beside=[learnt], needs=PositionPartitioning(), using=fitted
        )
        return encoded.with_lineage(builder.lineage)


@dataclass(frozen=True)
class _Encode:
    names: Sequence[str]
    schema: pa.Schema
    salt: int
    folds: int

    def batch(
        self,
        learnt: bool | NDArray[np.bool_],
        rows: Batch,
        _: TaskContext,
        side: Mapping[str, Means],
    ) -> Batch:
        left_out = np.full(rows.size, -1)
        if learnt is not False:
            left_out = np.where(learnt, fold_of(rows.ids, self.salt, self.folds), left_out)
        columns = {}
        for name in self.names:
            path = require_field(self.schema, name, "columns")
            column = path.values(rows.data)
            encode = functools.partial(_means, side[name], name, for_each_item(left_out, column))
            columns[path] = map_items(column, encode)
        return with_replaced(rows, self.schema, columns)

    def partition(
        self,
        partition: Partition,
        learnt: Partition,
        context: TaskContext,
        side: Mapping[str, Means],
    ) -> Stream:
        known = sorted_ids(learnt)
        for rows, positions in with_positions(partition, partition.first_position):
            yield self.batch(_among(positions, known), rows, context, side)


def _means(means: Means, name: str, left_out: NDArray[Any], values: pa.Array) -> pa.Array:
    found = means.values[means.places.find(as_text(values, name)), left_out]
    return pa.array(found, mask=np.isnan(found) | values.is_null().to_numpy(zero_copy_only=False))


def _hashed_ids(partition: Partition, _: TaskContext) -> Stream:
    for rows, positions in with_positions(partition, partition.first_position):
        yield Batch(pa.record_batch([positions], schema=_PLACE), scramble(rows.ids, 0))


def _among(ids: NDArray[np.uint64], in_order: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return np.searchsorted(in_order, ids, "right") > np.searchsorted(in_order, ids)


def _positions_in_both(own: Partition, others: Partition, _: TaskContext) -> Stream:
    learnt = sorted_ids(others)
    for rows in own:
        positions = rows.data.column(0).to_numpy()[_among(rows.ids, learnt)]
        yield as_positions(positions)
