"""Converts columns of text cells to their types, and says which cells do not fit."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import edges_of, joined_bytes
from recordmill.casts import cast
from recordmill.errors import WrongGuessError
from recordmill.io_connectors.codecs import _base64
from recordmill.io_connectors.codecs import cell_kinds as kinds
from recordmill.io_connectors.codecs._cells import (
    Kind,
    classify,
    parse_moments,
    parse_plain_floats,
    parse_plain_integers,
)
from recordmill.io_connectors.codecs.cell_inference import Reading
from recordmill.io_connectors.codecs.value_text import FRACTION_DIGITS, MICROS_A_DAY
from recordmill.schema import BASE64, TIMESTAMP, is_list, is_number

Mask = NDArray[np.bool_]
Converted = tuple[pa.Array, Mask | None]
"""The values, and which cells could not be read (None if all could)."""

_NO_TEXT = pa.scalar(None, pa.string())
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_INT64, _FLOAT64 = pa.int64(), pa.float64()
_PLAIN = kinds.PLAIN_FLOATS | {Kind.EMPTY, Kind.WIDE_INT}


def convert(cells: pa.Array, field: pa.Field, reading: Reading, list_delimiter: str) -> Converted:
    """Raises `WrongGuessError` for a cell that the reading does not expect."""
    kind = field.type
    if field.metadata and BASE64.items() <= field.metadata.items():
        return _from_base64(cells, kind)
    if is_list(kind):
        return _lists(cells, kind, reading, list_delimiter)
    return _scalars(cells, kind, reading)


def _scalars(cells: pa.Array, kind: pa.DataType, reading: Reading) -> Converted:
    expected = reading.expected
    if pa.types.is_binary(kind) or (pa.types.is_string(kind) and expected is None):
        return cells.view(kind), None
    plain = pa.types.is_integer(kind) and (expected is None or Kind.INT in expected)
    if plain and (integers := parse_plain_integers(cells)) is not None:
        return (integers, None) if kind == _INT64 else _cast(integers, kind)

    if kind == _FLOAT64 and reading.decimal == "." and (parsed := parse_plain_floats(cells)):
        floats, seen = parsed
        if expected is None or (seen <= expected and Kind.EMPTY in expected):
            return floats, None
    cell_kinds = classify(cells)
    seen = kinds.present(kinds.histogram(cell_kinds))
    if expected is not None and not seen <= expected:
        raise WrongGuessError("a column holds a kind of value that the sample did not show")
    if pa.types.is_null(kind):
        return pa.nulls(len(cells)), _if_any(cell_kinds > Kind.MARKER)
    if pa.types.is_boolean(kind):
        return _bools(cells, cell_kinds, reading)
    if is_number(kind):
        return _numbers(cells, cell_kinds, seen, kind, reading)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return _moments(cells, cell_kinds, kind, reading)
    parse = _uuids if kind == pa.uuid() else _durations if pa.types.is_duration(kind) else _times
    values = parse(trimmed(cells), kind)
    return values, _if_any(_mask(values.is_null()) & (cell_kinds > Kind.MARKER))


def _times(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    moments = pc.binary_join_element_wise("1970-01-01T", cells, "")
    return _cast(_cast(moments, pa.timestamp("ns"))[0], kind)[0]


def _durations(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """As `PT90.5S`, or as a clock that may pass 24 hours: `26:01:30.5`."""
    matches = pc.extract_regex(cells, r"^(?P<sign>-?)PT(?P<seconds>\d+(?:\.\d+)?)S$")
    text = pc.binary_join_element_wise(*matches.flatten(), "")
    if text.null_count > cells.null_count:
        clock = r"^(?P<sign>-?)(?P<h>\d{1,12}):(?P<m>[0-5]\d):(?P<s>[0-5]\d)(?P<part>\.\d+)?$"
        sign, *counts, fraction = pc.extract_regex(cells, clock).flatten()
        whole = pa.scalar(0)
        for count in counts:
            whole = pc.add(pc.multiply(whole, 60), count.cast(_INT64))
        spelt = pc.binary_join_element_wise(sign, whole.cast(pa.string()), fraction, "")
        text = pc.coalesce(text, spelt)
    seconds, _ = _cast(text, pa.decimal128(38, FRACTION_DIGITS[kind.unit]))
    return _cast(seconds.view(pa.decimal128(38, 0)), _INT64)[0].view(kind)


def _uuids(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    digits = pc.replace_substring(cells, "-", "")
    sound = _mask(pc.match_substring_regex(digits, "^[0-9a-fA-F]{32}$"))
    joined = pc.if_else(sound, digits, "0" * 32).cast(pa.large_binary())
    raw = bytes.fromhex(bytes(joined_bytes(joined)).decode())
    buffers = [pa.array(sound).buffers()[1], pa.py_buffer(raw)]
    return pa.Array.from_buffers(kind.storage_type, len(cells), buffers).cast(kind)


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, " \t\n\v\f\r\u00a0\u202f")


def _if_any(*masks: Mask | None) -> Mask | None:
    given = [mask for mask in masks if mask is not None and mask.any()]
    return np.logical_or.reduce(given) if given else None


def _mask(flags: pa.Array) -> Mask:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def _cast(values: pa.Array, kind: pa.DataType) -> Converted:
    """Casts what Arrow can. It does not say which value failed, so halving finds them."""
    try:
        return values.cast(kind), None
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, kind), np.ones(1, bool)
    halves = [
        _cast(half, kind) for half in (values[: len(values) // 2], values[len(values) // 2 :])
    ]
    bad = [np.zeros(len(half), bool) if mask is None else mask for half, mask in halves]
    return pa.concat_arrays([half for half, _ in halves]), np.concatenate(bad)


def _bools(cells: pa.Array, cell_kinds: NDArray[np.uint8], reading: Reading) -> Converted:
    words = pc.ascii_lower(trimmed(cells))
    spellings = 1 if reading.inferred else None
    true, false = (_mask(pc.is_in(words, pa.array(w[:spellings]))) for w in (_TRUE, _FALSE))
    neither = ~(true | false)
    return pa.array(true, mask=neither), _if_any(neither & (cell_kinds > Kind.MARKER))


def _numbers(
    cells: pa.Array,
    cell_kinds: NDArray[np.uint8],
    seen: kinds.Kinds,
    kind: pa.DataType,
    reading: Reading,
) -> Converted:
    floating = pa.types.is_floating(kind)
    values, unreadable, misfit = None, None, None
    if floating and reading.decimal == "." and seen <= _PLAIN:
        try:
            values = cells.cast(kind)
        except pa.ArrowInvalid:
            values = None
    if values is None:
        readable = kinds.READS[reading.decimal] | {Kind.DIGITS}
        if not floating:
            readable -= {Kind.NOT_FINITE}
        usable = kinds.among(cell_kinds, readable)
        text = plain_numbers(pc.if_else(usable, cells, _NO_TEXT), seen, reading.decimal)
        unreadable = ~usable & (cell_kinds > Kind.MARKER)
        if pa.types.is_integer(kind):
            # In an integer column, NaN is how data frames write a missing value.
            if Kind.NOT_FINITE in seen:
                unreadable &= ~_mask(pc.match_substring(cells, "nan", ignore_case=True)) | (
                    cell_kinds != Kind.NOT_FINITE
                )
            if not seen - kinds.NULLS <= kinds.WHOLE[reading.decimal]:
                text, misfit = _cast(text, pa.decimal128(38, 0))
        values, failed = _cast(text, kind)
        misfit = _if_any(misfit, failed)
    if floating:
        infinite = pc.is_inf(values)
        if infinite.true_count:
            misfit = _if_any(misfit, _mask(infinite) & (cell_kinds != Kind.NOT_FINITE))
    return values, _if_any(unreadable, misfit)


def plain_numbers(cells: pa.Array, seen: kinds.Kinds, decimal: str) -> pa.Array:
    text = pc.ascii_ltrim(trimmed(cells), "+")
    if decimal == "," or seen & kinds.NUMBERS - _PLAIN:
        for mark in ("," if decimal == "." else ".", "'", "\u00a0", "\u202f"):
            text = pc.replace_substring(text, mark, "")
        text = pc.replace_substring(text, ",", ".")
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(text, "\u2212", "-")
    return text


def _moments(
    cells: pa.Array, cell_kinds: NDArray[np.uint8], kind: pa.DataType, reading: Reading
) -> Converted:
    other_order = kinds.DAY_FIRST if reading.month_first else kinds.MONTH_FIRST
    usable = kinds.among(cell_kinds, kinds.MOMENTS - other_order)
    micros = parse_moments(cells, reading.month_first)
    if kind == TIMESTAMP:
        values = pa.array(micros, TIMESTAMP, mask=~usable)
    else:
        usable &= micros % MICROS_A_DAY == 0
        values = pa.array((micros // MICROS_A_DAY).astype(np.int32), kind, mask=~usable)
    return values, _if_any(~usable & (cell_kinds > Kind.MARKER))


def _lists(cells: pa.Array, kind: pa.DataType, reading: Reading, delimiter: str) -> Converted:
    is_text = kind.value_type in (pa.string(), pa.binary())
    missing = _mask(cells.is_null())
    if is_text:
        cells = pc.if_else(pc.equal(cells, ""), _NO_TEXT, cells)
    else:
        missing = missing | ((classify(cells) == Kind.MARKER) & _mask(pc.not_equal(cells, "")))
        # Data frames write a list in brackets.
        cells = pc.ascii_trim(pc.if_else(missing, _NO_TEXT, cells), "[] ")
    pieces = pc.split_pattern(cells, delimiter)
    items, owners = pieces.flatten(), pc.list_parent_indices(pieces).to_numpy()
    if not is_text:
        filled = _mask(pc.not_equal(pc.ascii_trim_whitespace(items), ""))
        if not filled.all():
            items, owners = items.filter(filled), owners[filled]
    decimal = "." if delimiter == "," else reading.decimal
    values, bad_items = _scalars(items, kind.value_type, Reading(decimal))
    bad = np.zeros(len(cells), bool)
    if bad_items is not None:
        bad[owners[bad_items]] = True
    return grouped(values, np.bincount(owners, minlength=len(cells)), missing, bad, kind)


def grouped(
    values: pa.Array, lengths: NDArray[Any], missing: Mask, bad: Mask, kind: pa.DataType
) -> Converted:
    if pa.types.is_fixed_size_list(kind):
        bad = bad | (~missing & (lengths != kind.list_size))
    offsets = pa.array(edges_of(lengths), pa.int32())
    lists = pa.ListArray.from_arrays(offsets, values)
    if (absent := missing | bad).any():
        lists = lists.take(pa.array(np.arange(len(lists)), mask=absent))
    return cast(lists, kind), _if_any(bad)


def _from_base64(cells: pa.Array, kind: pa.DataType) -> Converted:
    raw = _base64.decode(pc.ascii_trim_whitespace(cells))
    missing = _mask(cells.is_null())
    bad = _mask(raw.is_null()) & ~missing
    if pa.types.is_binary(kind):
        return raw, _if_any(bad)
    sizes = pc.binary_length(raw).fill_null(0).to_numpy()
    bad |= sizes % 4 != 0
    sizes = np.where(bad, 0, sizes)
    data = raw.filter(~bad).buffers()[2] or b""
    floats = pa.array(np.frombuffer(data, "<f4", int(sizes.sum()) // 4))
    return grouped(floats, sizes // 4, missing, bad, kind)
