"""The base of `Deduplicate` and `DeduplicateNear`: from hashes of rows to the rows that stay."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, Stream, concat_batches, with_positions
from recordmill.engine.compute.fields import FieldPath, match_fields
from recordmill.engine.compute.streams import POSITIONS, as_positions, in_slices
from recordmill.engine.logical.step import Signature
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import PositionPartitioning
from recordmill.errors import ConfigError
from recordmill.options import Location
from recordmill.randomness import Hashes
from recordmill.transforms.duplicates import clusters, originals
from recordmill.transforms.rows.dropping import REASON, DroppingStep, Verdicts

if TYPE_CHECKING:
    from recordmill.transforms.duplicates.index_update import IndexUpdate

DUPLICATE_OF = "duplicate_of"
_HASHES_AT_ONCE = 1 << 18
_INDEX = (
    "A folder with the hashes of earlier runs, whose rows win. This run's "
    "are added with its outputs."
)
_INDEX_AS = (
    "This run's name in the index. It replaces a run of that name. By "
    "default, a rerun is told by its inputs and outputs."
)
_ID = (
    "The column by which `duplicate_of` names a row. With `index`, by "
    "default `id` or `url`, or else the run's name."
)
_RunName = Annotated[str, pydantic.Field(coerce_numbers_to_str=True)]
Index = Annotated[Location | None, pydantic.Field(description=_INDEX)]
IndexAs = Annotated[_RunName | None, pydantic.Field(description=_INDEX_AS)]
IdColumn = Annotated[str | None, pydantic.Field(description=_ID)]


class RowHasher(NamedTuple):
    hashes: Callable[[Batch], tuple[NDArray[Any], Hashes, Hashes]]
    """Some rows' numbers, in order, and beside each the two halves of a hash."""
    per_row: int
    usual_row_bytes: int
    settings: dict[str, Any]
    """All that two runs must agree in for their hashes to match."""
    unhashed: str = ""
    """What the rows that get no hash are counted as."""

    def likeness(self, rows: Batch) -> tuple[NDArray[Any], Hashes]:
        numbers, keys, checks = self.hashes(rows)
        return numbers, keys ^ checks


class DuplicatesStep(DroppingStep):
    """A subclass ends with the options `index`, `index_as` and `id`."""

    _later_options = ("index", "index_as", "id")

    if TYPE_CHECKING:
        index: str | None
        index_as: str | None
        id: str | None

    @property
    def _explanations(self) -> tuple[str, ...]:  # type: ignore[override]
        return (REASON, DUPLICATE_OF) if self.index or self.id else (REASON,)

    def signature(self) -> Signature:
        paths = [self.index] if self.index else ()
        return dataclasses.replace(super().signature(), artifacts=paths, remembers=bool(paths))

    def _id_field(self, schema: pa.Schema) -> FieldPath | None:
        if self.index_as and not self.index:
            raise ConfigError("this names a run of an index, so give `index` too.", key="index_as")
        usual = (name for name in ("id", "url") if self.index and name in schema.names)
        if (name := self.id or next(usual, None)) is None:
            return None
        path, *others = match_fields(schema, [name], "id")
        kind = path.field(schema).type
        if others or pa.types.is_nested(kind) or pa.types.is_binary(kind):
            if not self.id:
                return None
            raise ConfigError("give one column of text or numbers.", key="id")
        return path

    def _without_duplicates(
        self,
        reason: str,
        hasher: RowHasher,
        id_field: FieldPath | None,
        context: BuildContext,
        builder: PlanBuilder,
    ) -> dict[str, PlanBuilder]:
        update = None
        if self.index:
            from recordmill.transforms.duplicates.index_plan import plan_update

            where = context.plan, context.node, self.index, self.index_as
            update = plan_update(*where, hasher.settings)
        naming = functools.partial(_ids, id_field, update.new.name if update else "")
        hashing = functools.partial(_hashes, hasher, naming if update else None)
        hashes = builder.map_partitions(
            hashing, clusters.INDEXED_HASHES if update else clusters.HASHES
        )
        hashes = hashes.sized(builder.size / hasher.usual_row_bytes * 24 * hasher.per_row)
        if update:
            pairs, new = clusters.firsts_beside(hashes, update.tables("hashes"))
            tables = {"hashes": new, "ids": originals.distinct_ids(builder, naming)}
            pairs = _stored(context, update, tables, pairs)
        else:
            pairs = clusters.firsts_in(hashes)
        names_firsts = bool(self.dropped) and DUPLICATE_OF in self._explanations
        duplicates = clusters.duplicates_in(pairs, names_firsts)
        if not names_firsts:
            positions = duplicates.map_batches(_positions, POSITIONS)
            return self._dropping_positions(reason, builder, positions)
        named = originals.originals(
            duplicates, builder, naming, update.tables("ids") if update else ()
        )

        def judge(verdicts: Verdicts) -> PlanBuilder:
            without, needs = functools.partial(_without, verdicts), PositionPartitioning()
            return builder.map_partitions(without, verdicts.schema, beside=[named], needs=needs)

        return self._dropping([reason], judge, builder)


def _stored(
    context: BuildContext, update: IndexUpdate, tables: dict[str, PlanBuilder], pairs: PlanBuilder
) -> PlanBuilder:
    """The pairs, which wait until the run's tables are staged."""
    from recordmill.transforms.duplicates.sorted_tables import write_table

    files = {
        kind: rows.broadcast(functools.partial(write_table, rows.schema), str)
        for kind, rows in tables.items()
    }
    staged = {kind: file.file.name for kind, file in files.items()}
    context.update_store(update.folder, dataclasses.replace(update, staged=staged))
    for file in files.values():
        pairs = pairs.map_batches(_unchanged, using=file)
    return pairs


def _unchanged(rows: Batch, _: TaskContext, side: str) -> Batch:
    return rows


def _ids(path: FieldPath | None, run: str, rows: Batch) -> pa.Array:
    if path is None:
        return pa.repeat(run, rows.size)
    ids = path.values(rows.data).cast(pa.string())
    return ids.fill_null(run) if run else ids


def _hashes(
    hasher: RowHasher, naming: originals.Naming | None, partition: Partition, context: TaskContext
) -> Stream:
    slices = in_slices(partition, _HASHES_AT_ONCE // hasher.per_row)
    for rows, positions in with_positions(slices, partition.first_position):
        numbers, keys, checks = hasher.hashes(rows)
        if hasher.unhashed:
            context.count(hasher.unhashed, rows.size - len(numbers) // hasher.per_row)
        columns = [checks, positions[numbers] + clusters.FIRST_PLACE]
        columns += [originals.stored_numbers(naming(rows))[numbers]] if naming else []
        if len(numbers):
            schema = clusters.INDEXED_HASHES if naming else clusters.HASHES
            yield Batch(pa.record_batch(columns, schema), keys)


def _positions(pairs: Batch, _: TaskContext) -> Batch:
    return as_positions(pairs.data["place"].to_numpy() - clusters.FIRST_PLACE)


def _without(
    verdicts: Verdicts, partition: Partition, named: Partition, context: TaskContext
) -> Stream:
    none = Batch(pa.RecordBatch.from_pylist([], originals.IDS), np.empty(0, np.uint64))
    dropped = concat_batches([none, *named])
    dropped = dropped.take(dropped.ids.argsort())
    positions = np.append(dropped.ids, np.iinfo(np.uint64).max)
    for rows, own in with_positions(partition, partition.first_position):
        at = positions.searchsorted(own)
        goes = positions[at] == own
        ids = dropped.data.column(0).take(pa.array(at, mask=~goes))
        yield verdicts.apply(rows, goes.view(np.uint8), context, duplicate_of=ids)
