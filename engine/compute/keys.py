"""Join and group keys, and a hash table that gives each distinct key a dense number."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.casts import cast
from recordmill.engine.compute._text_table import TextTable
from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.fields import FieldPath, columns_of, match_fields
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.int64_keys import Int64s, fits_int64_key, to_int64_keys
from recordmill.engine.sql import duck
from recordmill.errors import ConfigError
from recordmill.randomness import Hashes, salt
from recordmill.schema import is_list, parts, type_name

_PARTITION_SEED = salt("partition")
_SHOWN_CHARACTERS = 80


@dataclass(frozen=True)
class Key:
    """The fields by which rows are joined or grouped. With none, all rows have one key."""

    paths: tuple[FieldPath, ...] = ()
    types: tuple[pa.DataType, ...] = ()
    """What the values are compared as."""

    @classmethod
    def parse(cls, names: Sequence[str] | None, schema: pa.Schema, option: str) -> Key:
        paths = match_fields(schema, names or [], option)
        for path in paths:
            _require_comparable(path.field(schema), option)
        return cls(tuple(paths), tuple(path.field(schema).type for path in paths))

    def alike(self, other: Key, option: str) -> tuple[Key, Key]:
        """Both keys, compared as the same types."""
        if len(self.paths) != len(other.paths):
            raise ConfigError("names more columns of one input than of the other.", key=option)
        types = []
        for path, other_path, *both in zip(
            self.paths, other.paths, self.types, other.types, strict=True
        ):
            if (common := _comparison_type(*both)) is None:
                raise ConfigError(
                    f"column '{path}' is {type_name(both[0])}, but '{other_path}' of the other "
                    f"input is {type_name(both[1])}. Cast one, or declare it in its reader's "
                    "`schema`.",
                    key=option,
                )
            types.append(common)
        return Key(self.paths, tuple(types)), Key(other.paths, tuple(types))

    def __str__(self) -> str:
        return ", ".join(map(str, self.paths)) or "the key"

    @property
    def columns(self) -> list[str]:
        return columns_of(self.paths)

    def values(self, batch: pa.RecordBatch) -> list[pa.Array]:
        typed = zip((path.values(batch) for path in self.paths), self.types, strict=True)
        return [column if column.type == kind else column.cast(kind) for column, kind in typed]

    def hashes(self, rows: Batch) -> Hashes:
        return key_hash(self.values(rows.data), rows.size, _PARTITION_SEED)

    def is_whole(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Which rows have no null in their key. None stands for all."""
        valid = [column.is_valid() for column in self.values(batch) if column.null_count]
        return functools.reduce(pc.and_, valid) if valid else None

    def without_nulls(self, rows: Batch) -> Batch:
        whole = self.is_whole(rows.data)
        return rows if whole is None else rows.keep(whole.to_numpy(zero_copy_only=False))

    def describe(self, batch: pa.RecordBatch, row: int) -> str:
        """One row's key, for a message."""
        values = (path.values(batch)[row] for path in self.paths)
        shown = (f"{path} = {shown_value(v)}" for path, v in zip(self.paths, values, strict=True))
        return ", ".join(shown) or "no key"


def shown_value(value: pa.Scalar) -> str:
    plain = value.as_py()
    text = "null" if plain is None else repr(plain) if isinstance(plain, str) else str(plain)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"


def _require_comparable(field: pa.Field, option: str) -> None:
    try:
        batch = pa.record_batch({"key": pa.nulls(1, field.type)})
        key_hash(batch.columns, 1)
        if not (fits_int64_key(field.type) or field.type in (pa.null(), pa.string(), pa.binary())):
            cast(duck.relation(batch).to_arrow_table().column(0).chunk(0), field.type)
        if pa.duration("ns") in parts(field.type):
            raise pa.ArrowInvalid("DuckDB would not tell nanoseconds apart")
    except (duckdb.Error, pa.ArrowException):
        reason = (
            f"column '{field.name}' is {type_name(field.type)}, which cannot be a key. Cast it."
        )
        raise ConfigError(reason, key=option) from None


def _comparison_type(first: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A type in which keys of both compare exactly. Integers and floats have none."""
    types, both = pa.types, (first, other)
    if first == other or pa.null() in both:
        return other if first == pa.null() else first
    if all(map(types.is_integer, both)):
        if pa.uint64() not in both:
            return pa.int64()
        return pa.decimal128(20) if any(map(types.is_signed_integer, both)) else pa.uint64()
    if all(map(types.is_floating, both)):
        return pa.float64()
    if all(map(types.is_decimal, both)):
        return pa.decimal128(38, max(first.scale, other.scale))
    if all(map(is_list, both)) and (item := _comparison_type(first.value_type, other.value_type)):
        return pa.list_(item)
    return None


class KeyNumbers:
    """Numbers keys from 1 as they first come. Threads may `find` together.

    A key with a null in it is 0, unless `nulls_match`: then 0 is only one more key's number.
    """

    def __init__(self, nulls_match: bool = False, expected: int = 0) -> None:
        self._table = TextTable(expected)
        self._nulls_match = nulls_match
        self._texts: defaultdict[int, TextTable] = defaultdict(functools.partial(TextTable, 0))
        """For each text among a key's several columns, by its place: the numbers of its values."""

    def __len__(self) -> int:
        return len(self._table)

    def add(self, key: Key, batch: pa.RecordBatch) -> Int64s:
        return self._table.add(self._as_texts(key, batch, TextTable.add))

    def find(self, key: Key, batch: pa.RecordBatch) -> Int64s:
        """An unknown key is 0."""
        return self._table.find(self._as_texts(key, batch, TextTable.find))

    def _as_texts(
        self, key: Key, batch: pa.RecordBatch, number: Callable[[TextTable, pa.Array], Int64s]
    ) -> pa.Array:
        """Each key encoded as bytes, which are equal if and only if the keys are."""
        values, rows = key.values(batch), batch.num_rows
        if key.types in ((pa.string(),), (pa.binary(),)):
            return values[0].view(pa.string())
        tells_nulls_apart = self._nulls_match and len(values) > 1
        if not rows or (pa.null() in key.types and not tells_nulls_apart):
            return pa.nulls(rows, pa.string())
        if all(kind == pa.string() or fits_int64_key(kind) for kind in key.types):
            columns = [
                number(self._texts[n], one) if one.type == pa.string() else to_int64_keys(one)
                for n, one in enumerate(values)
            ]
            if tells_nulls_apart:
                columns += _null_flags(values)
            words = np.column_stack(columns or [np.zeros(rows, np.int64)])
            offsets = np.arange(0, words.nbytes + 1, 8 * words.shape[1], dtype=np.int32)
            buffers = [pa.py_buffer(offsets), pa.py_buffer(words)]
        else:
            named = pa.record_batch({f"c{n}": column for n, column in enumerate(values)})
            ways = [(name, "ASC NULLS LAST") for name in named.schema.names]
            buffers = duck.sort_keys(named, ways).cast(pa.binary()).buffers()[1:]
        whole = None if tells_nulls_apart else key.is_whole(batch)
        # Arrow's kernels give arrays with no offset, so the bits can serve as they are.
        validity = None if whole is None else pc.and_(whole, whole).buffers()[1]
        return pa.Array.from_buffers(pa.string(), rows, [validity, *buffers])


def _null_flags(columns: Sequence[pa.Array]) -> list[Int64s]:
    """A bit for each column, in as many words as that takes."""
    words = [np.zeros(len(columns[0]), np.int64) for _ in columns[::63]]
    for number, column in enumerate(columns):
        if column.null_count:
            words[number // 63] |= to_int64_keys(column.is_null()) << number % 63
    return words
