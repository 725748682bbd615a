"""Converts JSON values to Arrow columns, and says which rows do not fit."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import edges_of, value_offsets
from recordmill.casts import KeyPath
from recordmill.errors import WrongGuessError
from recordmill.io_connectors.codecs.cell_conversion import Mask, convert, grouped
from recordmill.io_connectors.codecs.cell_inference import Reading, shown
from recordmill.io_connectors.codecs.json_values._spans import (
    Value,
    check_values,
    children,
    compact,
    texts,
)
from recordmill.io_connectors.codecs.json_values.inference import HOLDS, notes_null, path_of
from recordmill.io_connectors.codecs.json_values.shape import (
    Members,
    Numbers,
    has_whole,
    kinds_in,
    markers_in,
)
from recordmill.io_connectors.codecs.json_values.spelling import (
    ABSENT,
    CANONICAL,
    INTEGER,
    NULL,
    POINT,
    Spelling,
    spelling_of,
)
from recordmill.schema import BASE64, JSON, is_json, is_list, type_name

_Rows = NDArray[np.int64]
_NEW_KIND = "a column holds a kind of value that the sample did not show"
_READER_ADVICE = "Mend it, or set `max_bad_rows` or another type in `schema`."


@dataclass(frozen=True)
class Guess:
    """What a sample showed, beyond the types and their spellings."""

    keys: Collection[str]
    also_holds: Mapping[KeyPath, frozenset[int] | None]
    needs_all: bool
    """Whether no check could confirm it."""


@dataclass(frozen=True)
class _Values:
    """The values at one path."""

    spans: Numbers
    rows: _Rows
    key_path: KeyPath
    spelling: Spelling
    guessed: bool
    slots: int = 0
    """How many objects could have had the key."""

    def of_key(self, name: str, spans: Numbers, objects: int) -> _Values:
        key_path, spelling = (*self.key_path, name), self.spelling.of_key(name)
        return _Values(spans, self.rows, key_path, spelling, self.guessed, objects)

    def of_items(self, owners: Numbers, spans: Numbers) -> _Values:
        key_path = (*self.key_path, None)
        return _Values(spans, self.rows[owners], key_path, self.spelling.of_items, self.guessed)


class Decoder:
    """Converts the values of one block. What a `guess` does not foresee is a wrong guess."""

    def __init__(
        self, data: bytes | memoryview, guess: Guess | None = None, advice: str = _READER_ADVICE
    ):
        self._data = data
        self._guess = guess
        self._advice = advice
        self.problems: dict[int, tuple[str, str]] = {}
        """By row, the column at fault and the reason."""

    def batch(self, records: Numbers, schema: pa.Schema) -> pa.RecordBatch:
        """The records that fit the schema."""
        spellings = {field.name: spelling_of(field) for field in schema}
        rows, guess = np.arange(len(records)), self._guess
        if guess and guess.needs_all:
            raise WrongGuessError("only all the records can tell strays from a column of text")
        top = _Values(records, rows, (), Spelling(keys=spellings), guess is not None)
        if len(schema) == 1 and spellings[schema.names[0]].is_record:
            spans_by_key = {schema.names[0]: records}
        else:
            spans_by_key = self._by_key(top, schema.names, guess.keys if guess else None)
        columns = [
            self._column(top.of_key(f.name, spans_by_key[f.name], len(rows)), f.type)
            for f in schema
        ]
        batch = pa.RecordBatch.from_arrays(columns, schema=schema)
        return batch.filter(~np.isin(rows, list(self.problems))) if self.problems else batch

    def column(self, spans: Numbers, field: pa.Field) -> pa.Array:
        return self.part(spans, field.type, (field.name,), CANONICAL, False, 0)

    def part(
        self,
        spans: Numbers,
        kind: pa.DataType,
        key_path: KeyPath,
        spelling: Spelling,
        guessed: bool,
        objects: int,
    ) -> pa.Array:
        """The values at one path, where so many `objects` could have had the key."""
        rows = np.arange(len(spans))
        return self._column(_Values(spans, rows, key_path, spelling, guessed, objects), kind)

    def _by_key(
        self, objects: _Values, wanted: list[str], known: Collection[str] | None
    ) -> dict[str, Numbers]:
        spans_by_key = {name: np.zeros_like(objects.spans) for name in wanted}
        members = Members(self._data, objects.spans)
        if objects.guessed and known is not None and len(members) > len(known):
            raise WrongGuessError("a record has a key that the sample did not show")
        for name, owners, values in members:
            path = path_of((*objects.key_path, name))
            if known is not None and name not in known:
                if objects.guessed:
                    raise WrongGuessError("a record has a key that the sample did not show")
                reason = "the struct has no such field. Add it to the type, or use json."
                self._report(objects.rows[owners], path, reason)
            repeated = objects.rows[owners[1:][owners[1:] == owners[:-1]]]
            self._report(repeated, path, "the key comes twice. Remove one.")
            if name in spans_by_key:
                if np.array_equal(owners, np.arange(len(objects.spans))):
                    spans_by_key[name] = values
                else:
                    spans_by_key[name][owners] = values
        return spans_by_key

    def _report(self, rows: _Rows, path: str, reason: str) -> None:
        for row in rows.tolist():
            self.problems.setdefault(row, (path, reason))

    def _column(self, raw: _Values, kind: pa.DataType) -> pa.Array:
        if raw.guessed:
            raw = self._checked(raw, kind)
        kinds = raw.spans[:, 2]
        if is_json(kind):
            values, unfit = self._json(raw), kinds == Value.INVALID
        elif pa.types.is_struct(kind):
            values, unfit = self._struct(raw, kind), (kinds != Value.OBJECT) & (kinds != Value.NONE)
        elif pa.types.is_map(kind):
            values, unfit = self._map(raw, kind)
        elif is_list(kind):
            values, unfit = self._list(raw, kind)
        else:
            values, unfit = self._scalars(raw, kind)
        for index in [] if unfit is None else unfit.nonzero()[0].tolist():
            value = shown(texts(self._data, raw.spans[index : index + 1]), 0)
            reason = f"{value} is not a valid {type_name(kind)[:200]}. {self._advice}"
            self.problems.setdefault(int(raw.rows[index]), (path_of(raw.key_path), reason))
        return values

    def _checked(self, raw: _Values, kind: pa.DataType) -> _Values:
        """Raises `WrongGuessError`, or gives the values with what is left to check inside them."""
        assert self._guess
        present = int(np.count_nonzero(raw.spans[:, 1]))
        counts = np.bincount(raw.spans[:, 2], minlength=1)
        nulls = counts[Value.NONE] - (len(raw.spans) - present)
        forms = ({NULL} if nulls else set()) | ({ABSENT} if present < raw.slots else set())
        nested = Value.OBJECT if pa.types.is_struct(kind) else Value.ARRAY if is_list(kind) else 0
        usual = None if is_json(kind) else {nested} if nested else HOLDS.get(kind)
        holds = self._guess.also_holds.get(raw.key_path, usual) if usual is not None else None
        if holds is not None and (new := kinds_in(raw.spans) - holds):
            markers, words = markers_in(self._data, raw.spans)
            if words or new != {Value.STRING}:
                raise WrongGuessError(_NEW_KIND)
            forms |= markers
        require_sampled_forms(forms, raw.spelling, raw.key_path)
        return raw if holds is not None else dataclasses.replace(raw, guessed=False)

    def _json(self, raw: _Values) -> pa.Array:
        spans = raw.spans
        # A null is the column's null, unless that stands for an absent key or is in a list.
        if ABSENT not in raw.spelling.null_forms and raw.key_path[-1] is not None:
            spans = spans * (spans[:, 2:] != Value.NONE)
        return compact(self._data, spans).cast(pa.string()).cast(JSON)

    def _scalars(self, raw: _Values, kind: pa.DataType) -> tuple[pa.Array, Mask | None]:
        column = pa.field("", kind, metadata=BASE64 if pa.types.is_binary(kind) else None)
        values, unfit = convert(texts(self._data, raw.spans), column, Reading(), ",")
        if raw.guessed and pa.types.is_floating(kind) and POINT not in raw.spelling.integer_forms:
            kinds = raw.spans[:, 2]
            if INTEGER in raw.spelling.integer_forms:
                is_new = has_whole(values.to_numpy(zero_copy_only=False)[kinds == Value.FLOAT])
            else:
                is_new = bool((kinds == Value.INT).any())
            if is_new:
                raise WrongGuessError("a number is spelt in a way that the sample did not show")
        return values, unfit

    def _struct(self, raw: _Values, kind: pa.DataType) -> pa.Array:
        is_object = raw.spans[:, 2] == Value.OBJECT
        by_key, objects = self._by_key(raw, kind.names, set(kind.names)), int(is_object.sum())
        fields = [self._column(raw.of_key(f.name, by_key[f.name], objects), f.type) for f in kind]
        valid = pa.array(is_object).buffers()[1]
        return pa.Array.from_buffers(kind, len(is_object), [valid], children=fields)

    def _list(self, raw: _Values, kind: pa.DataType) -> tuple[pa.Array, Mask | None]:
        owners, _, items = children(self._data, raw.spans, of_objects=False)
        flat = self._column(raw.of_items(owners, items), kind.value_type)
        lengths, missing = (
            np.bincount(owners, minlength=len(raw.spans)),
            raw.spans[:, 2] != Value.ARRAY,
        )
        return grouped(flat, lengths, missing, missing & (raw.spans[:, 2] != Value.NONE), kind)

    def _map(self, raw: _Values, kind: pa.DataType) -> tuple[pa.Array, Mask | None]:
        owners, keys, items = children(self._data, raw.spans, of_objects=True)
        if pa.types.is_nested(kind.key_type) or is_json(kind.key_type):
            names, _ = from_json(texts(self._data, keys), kind.key_field)
        else:
            names = self._column(raw.of_items(owners, keys), kind.key_type)
        values = self._column(raw.of_items(owners, items), kind.item_type)
        named = names.is_valid().to_numpy(zero_copy_only=False)
        missing = raw.spans[:, 2] != Value.OBJECT
        unfit = missing & (raw.spans[:, 2] != Value.NONE)
        unfit[owners[~named]] = True
        lengths = np.bincount(owners[named], minlength=len(missing))
        offsets = pa.array(edges_of(lengths), pa.int32())
        entries = names.filter(named), values.filter(named)
        return pa.MapArray.from_arrays(offsets, *entries, kind, mask=pa.array(missing)), unfit


def require_sampled_forms(forms: set[str], spelling: Spelling, key_path: KeyPath) -> None:
    if not forms <= (spelling.null_forms or (set() if notes_null(key_path) else {NULL})):
        raise WrongGuessError("a value is missing in a way that the sample did not show")


def spans_of(cells: pa.Array) -> tuple[bytes, Numbers]:
    """The text of cells that should each hold one JSON value, and the values' spans."""
    offsets = value_offsets(cells)
    data = bytes(memoryview(cells.buffers()[2] or b"")[offsets[0] : offsets[-1]])
    starts = (offsets - offsets[0]).astype(np.int32)
    spans = check_values(
        data, np.column_stack([starts[:-1], starts[1:], np.zeros_like(starts[1:])])
    )
    spans[cells.is_null().to_numpy(zero_copy_only=False)] = 0
    return data, spans


def from_json(
    cells: pa.Array, field: pa.Field, advice: str = _READER_ADVICE
) -> tuple[pa.Array, dict[int, tuple[str, str]]]:
    """Cells of JSON text as the field's type and, by row, the path at fault and the reason."""
    if not len(cells):
        return pa.nulls(0, field.type), {}
    data, spans = spans_of(cells)
    decoder = Decoder(data, advice=advice)
    return decoder.column(spans, field), decoder.problems
