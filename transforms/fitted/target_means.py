"""The file of `target_encode`: summing the target by value and fold, and reading means back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import items
from recordmill.engine.compute._text_table import TextTable
from recordmill.engine.compute.batch import Batch, Stream, anonymous, coalesce, source_ids
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.lists import for_each_item
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.randomness import Hashes, scramble
from recordmill.transforms.fitted import values_file
from recordmill.transforms.fitted.header import file_header, read_header, reporting_damage
from recordmill.transforms.fitted.numbers import as_floats, known_values, nothing_to_fit

KIND = "target_encode"
_FOLDED = [("counts", pa.list_(pa.int64())), ("sums", pa.list_(pa.float64()))]
PARTS = pa.schema(
    {"column": pa.int32(), "value": pa.string(), "fold": pa.int32()}
    | {"count": pa.int64(), "sum": pa.float64()}
)
TOTALS = pa.schema([("column", pa.int32()), ("value", pa.string()), *_FOLDED])
_ENTRY = pa.schema([*values_file.ENTRY, *_FOLDED])
_BLOCK_BYTES = 16 << 20


def fold_of(ids: Hashes, salt: int, folds: int) -> NDArray[np.int32]:
    return (scramble(ids, salt) % np.uint64(folds)).astype(np.int32)


def _summed(parts: pa.Table) -> pa.Table:
    groups = parts.group_by(["column", "value", "fold"], use_threads=False)
    return groups.aggregate([("count", "sum"), ("sum", "sum")]).rename_columns(PARTS.names)


def _as_matrix(lists: pa.Array, folds: int) -> NDArray[Any]:
    return np.asarray(lists.flatten().to_numpy()).reshape(len(lists), folds)


@dataclass(frozen=True)
class Fit:
    names: Sequence[str]
    target: str
    smoothing: float
    folds: int
    salt: int
    columnar: bool

    def count(self, partition: Partition, context: TaskContext) -> Stream:
        wanted = [*self.names, self.target]
        narrow = (Batch(rows.data.select(wanted), source_ids(rows)) for rows in partition)
        for rows in coalesce(narrow, _BLOCK_BYTES):
            known_values(rows, self.target, context.label)
            rows = rows.keep(~np.isnan(as_floats(rows.data[self.target])))
            target = as_floats(rows.data[self.target])
            folds = fold_of(rows.ids, self.salt, self.folds)
            # Under the column -1, the sums over all rows.
            yield self._parts(-1, pa.repeat("", rows.size), folds, target)
            for number, name in enumerate(self.names):
                column = rows.data[name]
                texts = values_file.as_text(items(column), name)
                spread = (for_each_item(own, column) for own in (folds, target))
                yield self._parts(number, texts, *spread)

    def _parts(self, number: int, texts: pa.Array, folds: Any, target: Any) -> Batch:
        size = len(texts)
        columns = [np.full(size, number, np.int32), texts, folds, np.ones(size, np.int64), target]
        table = _summed(pa.table(columns, schema=PARTS).drop_null())
        batch = pa.record_batch([own.combine_chunks() for own in table.columns], schema=PARTS)
        return Batch(batch, key_hash(batch.columns[:2], batch.num_rows))

    def total(self, parts: Partition, _: TaskContext) -> Stream:
        summed = PARTS.empty_table()
        for rows in coalesce(parts, _BLOCK_BYTES):
            summed = _summed(pa.concat_tables([summed, pa.table(rows.data)]))
        numbers = summed["column"].to_numpy()
        for number in np.unique(numbers):
            own = summed.filter(numbers == number)
            texts = own["value"].combine_chunks()
            places = TextTable(len(texts)).add(texts) - 1
            firsts = np.unique(places, return_index=True)[1]
            columns = [np.full(len(firsts), number), texts.take(firsts)]
            for name in ("count", "sum"):
                values = own[name].to_numpy()
                matrix = np.zeros((len(firsts), self.folds), values.dtype)
                matrix[places, own["fold"].to_numpy()] = values
                lists = pa.FixedSizeListArray.from_arrays(matrix.ravel(), self.folds)
                columns.append(lists.cast(pa.list_(lists.type.value_type)))
            yield anonymous(pa.record_batch(columns, schema=TOTALS))

    def save(self, totals: Partition, context: TaskContext, target: str) -> None:
        sizes, overall = np.zeros(len(self.names), np.int64), {}
        for rows in totals:
            numbers = rows.data["column"].to_numpy()
            for row in rows.data.filter(numbers < 0).select(["counts", "sums"]).to_pylist():
                overall.update(row)
            sizes += np.bincount(numbers[numbers >= 0], minlength=len(sizes))
        if not overall:
            raise nothing_to_fit(context.label, self.target)
        columns = {n: {"size": int(size)} for n, size in zip(self.names, sizes, strict=True)}
        header = file_header(KIND, columns, target=self.target, smoothing=self.smoothing, **overall)
        in_order = totals.sorted(ByColumns.parse(["column", "value"], TOTALS, "columns"))
        values_file.write_values(
            target, header, _ENTRY, map(self._entries, in_order), self.columnar
        )

    def _entries(self, rows: Batch) -> pa.RecordBatch:
        batch = rows.data.filter(rows.data["column"].to_numpy() >= 0)
        return batch.set_column(0, "column", pa.array(self.names).take(batch[0])).cast(_ENTRY)


class Means:
    """One column's encodings: a row for each place, and a column for each fold that is left out.

    The last column leaves out none.
    """

    def __init__(self, header: Mapping[str, Any], size: int, by_fold: bool) -> None:
        self.places = values_file.Places(size)
        self._smoothing, self._folds = float(header["smoothing"]), len(header["counts"])
        self._by_fold = by_fold
        counts, sums = (self._outside(np.array([header[k]], float)) for k in ("counts", "sums"))
        # With no row outside a fold, nothing is known.
        self._prior = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
        self.values = np.empty((size + 1, counts.shape[1]), np.float32)
        self.values[0] = self._prior

    def _outside(self, matrix: NDArray[Any]) -> NDArray[Any]:
        # Subtracting a fold from the total would leave a trace of it in the last digits.
        left_out = [*range(self._folds), -1] if self._by_fold else [-1]
        sums = np.zeros((len(matrix), len(left_out)))
        for fold in range(self._folds):
            sums += matrix[:, fold, None] * (np.array(left_out) != fold)
        return sums

    def add(self, entries: pa.RecordBatch) -> None:
        first = self.places.filled + 1
        self.places.add(entries["value"])
        counts, sums = (self._outside(_as_matrix(entries[k], self._folds)) for k, _ in _FOLDED)
        weights, means = counts + self._smoothing, np.repeat(self._prior, len(entries), 0)
        np.divide(sums + self._smoothing * self._prior, weights, out=means, where=weights > 0)
        self.values[first : first + len(entries)] = means


def load_means(path: str, by_fold: bool = False) -> dict[str, Means]:
    header = read_header(path, KIND)
    with reporting_damage("target encoding"):
        values_file.require_room(path, (own["size"] for own in header["columns"].values()))
        means = {n: Means(header, own["size"], by_fold) for n, own in header["columns"].items()}
        for name, entries in values_file.read_values(path, header, _ENTRY):
            means[name].add(entries)
        for own in means.values():
            own.places.require_full()
    return means
