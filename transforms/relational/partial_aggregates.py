"""Aggregating each block of rows where it lies, so that only one row for each key is exchanged."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from recordmill import resources
from recordmill.batches import no_rows
from recordmill.casts import cast_batch
from recordmill.engine.compute.batch import Batch, Stream, anonymous, grouped
from recordmill.engine.compute.int64_keys import HIGHEST
from recordmill.engine.compute.keys import Key
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.sql import duck
from recordmill.engine.sql.expressions import Expressions
from recordmill.schema import is_number, standard_type
from recordmill.transforms.relational.aggregates import Call, with_calls_replaced
from recordmill.transforms.relational.counts_and_sums import CountsAndSums, Totals

_RESULT_ROWS = 1 << 16
_MERGED_BY_THEMSELVES = {
    "sum",
    "min",
    "max",
    "bool_and",
    "bool_or",
    "bit_and",
    "bit_or",
    "any_value",
}


class _CannotMergeError(Exception):
    pass


@dataclass(frozen=True)
class Partials:
    key: Key
    uses: tuple[str, ...]
    select_list: str
    schema: pa.Schema
    """The key's columns, and then the partial results."""
    merges: list[str]
    """Each of the user's aggregates, from those results."""
    fast_path: CountsAndSums | None = None

    @classmethod
    def of(
        cls, texts: Iterable[str], key: Key, uses: tuple[str, ...], schema: pa.Schema
    ) -> Partials | None:
        """None if some aggregate needs all its rows at once, as a median does."""
        parts: dict[str, str] = {}

        def part(text: str) -> str:
            return duck.quoted(parts.setdefault(text, f"recordmill part {len(parts)}"))

        def merge(call: Call) -> str:
            name = call.function if call.is_plain else ""
            if name in ("count", "count_if"):
                total = f"sum({part(call.text)})"
                return f"coalesce({total}, 0)::BIGINT" if name == "count" else total
            if name == "avg" and is_number(_type_of(call.arguments[0], schema)):
                total, count = part(call.as_function("sum")), part(call.as_function("count"))
                return f"sum({total})::DOUBLE / sum({count})::DOUBLE"
            if name == "sum" and not pa.types.is_decimal(_type_of(call.arguments[0], schema)):
                # Arrow has no 128-bit integer, so such a sum comes back as a decimal.
                exact = not pa.types.is_floating(_type_of(call.arguments[0], schema))
                return f"sum({part(call.text)})" + ("::HUGEINT" if exact else "")
            if name in _MERGED_BY_THEMSELVES or (name in ("first", "last") and not call.condition):
                return f"{name}({part(call.text)})"
            raise _CannotMergeError

        try:
            merges = [with_calls_replaced(text, merge) for text in texts]
        except _CannotMergeError:
            return None
        items = [*map(duck.quoted, key_names(key)), *parts]
        partials = cls(key, uses, ", ".join(items), pa.schema([]), merges)
        result_types = partials._aggregated([no_rows(schema)]).schema.types
        kinds = [*key.types, *map(standard_type, result_types[len(key.types) :])]
        fields = zip([*key_names(key), *parts.values()], kinds, strict=True)
        fast_path = CountsAndSums.of(list(parts), key, schema)
        return cls(key, uses, partials.select_list, pa.schema(fields), merges, fast_path)

    def run(self, stream: Stream, context: TaskContext) -> Stream:
        if self.fast_path is None:
            yield from self._by_blocks(stream, context)
            return
        totals, is_direct = None, True
        for rows in stream:
            most = self.fast_path.most_added(rows.data)
            is_direct = is_direct and self.fast_path.has_small_keys(rows.data)
            if totals and (
                most > totals.room
                or totals.is_direct != is_direct
                or totals.size >= resources.sizes().partial_aggregate_block
            ):
                yield from self._results(totals)
                totals = None
            if most > HIGHEST:
                yield from self._by_blocks(iter([rows]), context)
            elif rows.size:
                totals = totals or Totals(self.fast_path, is_direct)
                totals.add(rows.data)
                totals.room -= most
        if totals:
            yield from self._results(totals)

    def _results(self, totals: Totals) -> Stream:
        whole = anonymous(pa.record_batch(totals.columns(), self.schema.names))
        for rows in in_slices([whole], _RESULT_ROWS):
            yield Batch(cast_batch(rows.data, self.schema), rows.ids)

    def _by_blocks(self, stream: Stream, context: TaskContext) -> Stream:
        for block in grouped(stream, resources.sizes().partial_aggregate_block):
            batches = [rows.data for rows in block]
            try:
                result = self._aggregated(batches)
            except duckdb.Error as failure:
                raise duck.cannot_aggregate(
                    context.label, ", ".join(self.uses), failure
                ) from failure
            yield from (anonymous(cast_batch(batch, self.schema)) for batch in result.to_batches())

    def _aggregated(self, batches: list[pa.RecordBatch]) -> pa.Table:
        table = pa.Table.from_batches(query_input(batch, self.key, self.uses) for batch in batches)
        groups = ", ".join(map(duck.quoted, key_names(self.key))) or "()"
        return duck.relation(table).aggregate(self.select_list, groups).to_arrow_table()


def key_names(key: Key) -> list[str]:
    return [f"recordmill key {number}" for number in range(len(key.paths))]


def query_input(batch: pa.RecordBatch, key: Key, uses: Iterable[str]) -> pa.RecordBatch:
    columns = {name: batch.column(name) for name in uses}
    columns |= dict(zip(key_names(key), key.values(batch), strict=True))
    columns = columns or {"rows": pa.nulls(batch.num_rows, pa.bool_())}
    return duck.with_intervals(pa.record_batch(columns))


def _type_of(text: str, schema: pa.Schema) -> pa.DataType:
    return Expressions.check({"": (text, ("columns",))}, schema).schema.types[0]
