"""The table of casts between types that do not nest. `recordmill.casts` applies it.

Arrow does most of the work. But its own checks let digits and times of day go, and its floats from
decimals are not the nearest, so each row of the table adds what is missing.
"""

from __future__ import annotations

import decimal
import enum
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.schema import TIMESTAMP, is_number, standard_type, type_name

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_A_DAY = 86_400
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}
# A float64 holds these powers of ten exactly, and every whole number of so many digits.
_EXACT_POWERS, _EXACT_DIGITS = range(23), 15
_MOST_DIGITS = 76
_TRUNCATED = {
    "s": "to_seconds(trunc(epoch({})))",
    "ms": "to_milliseconds(epoch_ms({}))",
    "us": "to_microseconds(epoch_us({}))",
}
_INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])


class Allow(enum.Flag):
    """What a cast may lose."""

    NOTHING = 0
    ROUNDED_FRACTIONS = enum.auto()
    """A float or a decimal becomes the nearest float."""
    ROUNDED_INTEGERS = enum.auto()
    NEAREST_FLOAT = ROUNDED_FRACTIONS | ROUNDED_INTEGERS
    CUT_NANOSECONDS = enum.auto()
    """Of a timestamp."""
    DROPPED_FIELDS = enum.auto()


class LossError(pa.ArrowInvalid):
    """A value would change. `remedy` is SQL that changes it on purpose, with `{}` for the value."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.remedy = remedy

    def explained(self, column: pa.Field) -> str:
        """The reason as a sentence, and how to accept the loss."""
        reason, name = str(self), column.name
        sentence = f"{reason[0].upper()}{reason[1:]}."
        if not self.remedy:
            return sentence
        if column.type.num_fields:
            return f"{sentence} If that is meant, derive `{self.remedy.format('x')}` of each first."
        name = name if re.fullmatch(r"[A-Za-z_][\w.]*", name) else f'"{name}"'
        return f"{sentence} If that is meant, derive `{self.remedy.format(name)}` first."


Rule = Callable[[pa.Array, pa.DataType, Allow], pa.Array]

_FAMILIES: dict[str, Callable[[pa.DataType], bool]] = {
    "bool": pa.types.is_boolean,
    "integer": pa.types.is_integer,
    "float": pa.types.is_floating,
    "decimal": pa.types.is_decimal,
    "string": pa.types.is_string,
    "bytes": pa.types.is_binary,
    "date": pa.types.is_date,
    "timestamp": pa.types.is_timestamp,
    "time": pa.types.is_time,
    "duration": pa.types.is_duration,
    "interval": pa.types.is_interval,
}


def family(kind: pa.DataType) -> str | None:
    standard = standard_type(kind)
    return next((name for name, belongs in _FAMILIES.items() if belongs(standard)), None)


def _by_arrow(values: pa.Array, kind: pa.DataType, _: Allow) -> pa.Array:
    return values.cast(kind)


def _extremes(values: pa.Array) -> list[Any]:
    """The lowest and the highest value, or none. NaN counts only if there is no other."""
    return [value for value in pc.min_max(values).as_py().values() if value is not None]


def _differ(values: pa.Array, others: pa.Array) -> bool:
    return bool(pc.not_equal(values, others).true_count)


def _out_of_range(kind: pa.DataType) -> LossError:
    reason = f"a value is outside the range of {type_name(kind)}"
    return LossError(reason, "greatest(least({}, HIGHEST), LOWEST)" if is_number(kind) else "")


def _rounds(kind: pa.DataType) -> LossError:
    return LossError(f"{type_name(kind)} would round a value")


def _too_many_digits(scale: int) -> LossError:
    if scale:
        return LossError(f"a value has more than {scale} decimal places", f"round({{}}, {scale})")
    return LossError("a value is not whole", "round({})")


def _require_in_range(values: pa.Array, kind: pa.DataType) -> None:
    if pa.types.is_decimal(kind):
        limit = decimal.Decimal(f"1e{kind.precision - kind.scale}")
        fits = all(-limit < value < limit for value in _extremes(values))
    else:
        low = -(2 ** (kind.bit_width - 1)) if pa.types.is_signed_integer(kind) else 0
        fits = all(low <= value < low + 2**kind.bit_width for value in _extremes(values))
    if not fits:
        raise _out_of_range(kind)


def _require_finite(floats: pa.Array) -> None:
    if pc.is_finite(floats).false_count:
        raise LossError("a value is NaN or infinite", "CASE WHEN isfinite({0}) THEN {0} END")


def _bool_to_number(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    return RULES["integer", family(kind)](values.cast(pa.int8()), kind, allow)


def _number_to_bool(values: pa.Array, kind: pa.DataType, _: Allow) -> pa.Array:
    try:
        bits = RULES[family(values.type), "integer"](values, pa.uint8(), Allow.NOTHING)
    except LossError:
        bits = None
    if bits is None or max(_extremes(bits), default=0) > 1:
        raise LossError("a value is neither 0 nor 1", "{} <> 0")
    return bits.cast(kind)


def _integer_to_integer(values: pa.Array, kind: pa.DataType, _: Allow) -> pa.Array:
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        raise _out_of_range(kind) from None


def _to_fixed_point(values: pa.Array, kind: pa.DataType, _: Allow) -> pa.Array:
    """To an integer or a decimal. Arrow notices lost digits, but not every overflow."""
    _require_in_range(values, kind)
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        raise _too_many_digits(getattr(kind, "scale", 0)) from None


def _float_to_integer(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    _require_finite(values)
    return _to_fixed_point(values, kind, allow)


def _require_no_overflow(floats: pa.Array, were_infinite: Callable[[], pa.Array]) -> None:
    infinite = pc.is_inf(floats).true_count
    if infinite and infinite > were_infinite().true_count:
        raise _out_of_range(floats.type)


def _integer_to_float(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    floats = values.cast(kind, safe=False)
    if Allow.ROUNDED_INTEGERS not in allow:
        _require_same(floats, values)
    return floats


def _float_to_float(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    floats = values.cast(kind)
    if kind.bit_width < values.type.bit_width:
        _require_no_overflow(floats, lambda: pc.is_inf(values))
        if Allow.ROUNDED_FRACTIONS not in allow and changed_by_rounding(values, floats).true_count:
            raise _rounds(kind)
    return floats


def changed_by_rounding(wide: pa.Array, narrow: pa.Array) -> pa.Array:
    # NaN is unequal to itself, but neither above nor below.
    return pc.or_(pc.less(narrow, wide), pc.greater(narrow, wide))


def _decimal_to_float(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    scale = values.type.scale
    is_small = all(abs(value) < 10 ** (_EXACT_DIGITS - scale) for value in _extremes(values))
    if (kind.bit_width, values.type.bit_width) == (64, 128) and is_small and scale in _EXACT_POWERS:
        # Both operands are exact, so the quotient is the nearest float. It is far faster than text.
        digits = values.view(pa.decimal128(38, 0)).cast(pa.int64()).cast(kind)
        floats = pc.divide(digits, float(10**scale))
    else:
        floats = _text_to_float(values.cast(pa.string()), kind, allow)
    if Allow.ROUNDED_FRACTIONS not in allow:
        _require_same(floats, values)
    return floats


def _require_same(floats: pa.Array, values: pa.Array) -> None:
    try:
        back = RULES["float", family(values.type)](floats, values.type, Allow.NOTHING)
    except LossError:
        back = None
    if back is None or _differ(back, values):
        raise _rounds(floats.type)


def _text_to_float(texts: pa.Array, kind: pa.DataType, _: Allow) -> pa.Array:
    floats = texts.cast(kind)
    _require_no_overflow(floats, lambda: pc.match_substring(texts, "inf", ignore_case=True))
    return floats


def _integer_to_decimal(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    # Arrow would go by the widest integer of the type, and not by the values.
    return _to_fixed_point(values.cast(pa.decimal128(20, 0)), kind, allow)


def _float_to_decimal(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    """A fraction counts as its shortest digits, so 19.99 fits two places. Whole ones are exact."""
    _require_finite(values)
    texts, wide = values.cast(pa.string()), values.cast(pa.float64())
    is_large = pc.greater_equal(pc.abs(wide), 2.0 ** _SIGNIFICAND_BITS[values.type.bit_width])
    if is_large.true_count:
        large = pc.if_else(is_large, wide, 0.0)
        _require_in_range(large, kind)
        texts = pc.if_else(
            is_large, large.cast(pa.decimal256(_MOST_DIGITS)).cast(pa.string()), texts
        )
    return _text_to_decimal(texts, kind, allow)


def _text_to_decimal(texts: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    # Arrow overflows unawares on a far exponent, so the magnitudes are looked at first.
    sizes = pc.abs(texts.cast(pa.float64()))
    _require_finite(sizes)
    for size in _extremes(sizes.filter(pc.greater(sizes, 0))):
        if math.log10(size) < -kind.scale - 1:
            raise _too_many_digits(kind.scale)
        if math.log10(size) > kind.precision - kind.scale + 0.5:
            raise _out_of_range(kind)
    try:
        wide = texts.cast(pa.decimal256(_MOST_DIGITS, kind.scale))
    except pa.ArrowInvalid:
        raise _too_many_digits(kind.scale) from None
    return _to_fixed_point(wide, kind, allow)


def _counts(values: pa.Array) -> pa.Array:
    return values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())


def _temporal_to_integer(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    return _integer_to_integer(_counts(values), kind, allow)


def _integer_to_temporal(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    if pa.types.is_time(kind):
        day = _SECONDS_A_DAY * _PER_SECOND[kind.unit]
        if not all(0 <= count < day for count in _extremes(values)):
            raise _out_of_range(kind)
    return _integer_to_integer(values, _counts(pa.nulls(0, kind)).type, allow).view(kind)


def _to_other_unit(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    is_cut = pa.types.is_timestamp(kind) and (values.type.unit, kind.unit) == ("ns", "us")
    options = pc.CastOptions(kind, allow_time_truncate=is_cut and Allow.CUT_NANOSECONDS in allow)
    try:
        return pc.cast(values, options=options)
    except pa.ArrowInvalid:
        if _PER_SECOND[kind.unit] > _PER_SECOND[values.type.unit]:
            raise _out_of_range(kind) from None
        remedy = _TRUNCATED[kind.unit] if pa.types.is_duration(kind) else ""
        raise LossError(f"a value is finer than the unit '{kind.unit}'", remedy) from None


def _timestamp_to_date(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    if values.type.tz not in (None, "UTC"):
        values = pc.local_timestamp(values)
    day = _SECONDS_A_DAY * _PER_SECOND[values.type.unit]
    days = pc.divide(_counts(values), day)
    if _differ(pc.multiply(days, day), _counts(values)):
        raise LossError("a value has a time of day", "{}::DATE")
    return _integer_to_temporal(days, pa.date32(), allow).cast(kind)


def parse_timestamps(texts: pa.Array) -> pa.Array:
    """ISO times, in UTC unless they have an offset. Arrow wants one on all values or on none."""
    zoned = pc.match_substring_regex(texts, r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$")
    naive = pc.if_else(zoned, None, texts).cast(pa.timestamp("us")).cast(TIMESTAMP)
    return pc.coalesce(naive, pc.if_else(zoned, texts, None).cast(TIMESTAMP))


def _text_to_timestamp(texts: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    return _to_other_unit(parse_timestamps(texts), kind, allow)


def _interval_to_duration(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    held = np.frombuffer(values.buffers()[1] or b"", _INTERVAL)[values.offset :][: len(values)]
    nulls = values.is_null().to_numpy(zero_copy_only=False)
    if held["months"][~nulls].any():
        raise LossError("an interval has months, whose length varies", "to_seconds(epoch({}))")
    rest = pa.array(held["nanoseconds"], pa.duration("ns"), mask=nulls)
    days = pa.array(held["days"].astype(np.int64) * _SECONDS_A_DAY, pa.duration("s"), mask=nulls)
    return pc.add_checked(_to_other_unit(days, kind, allow), _to_other_unit(rest, kind, allow))


def _duration_to_interval(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    """In days and the rest of a day, as SQL has the difference of two times."""
    per_second, counts = _PER_SECOND[values.type.unit], _counts(values).fill_null(0)
    days = pc.divide(counts, _SECONDS_A_DAY * per_second)
    rest = counts.to_numpy() - days.to_numpy() * (_SECONDS_A_DAY * per_second)
    held = np.zeros(len(values), _INTERVAL)
    held["days"] = _integer_to_integer(days, pa.int32(), allow).to_numpy()
    held["nanoseconds"] = rest * (_PER_SECOND["ns"] // per_second)
    buffers = [values.is_valid().buffers()[1], pa.py_buffer(held)]
    return pa.Array.from_buffers(kind, len(values), buffers)


def _bytes_as_text(values: pa.Array, kind: pa.DataType, allow: Allow) -> pa.Array:
    return RULES["string", family(kind)](values.cast(pa.string()), kind, allow)


_NUMBERS = ("integer", "float", "decimal")
_TEMPORAL = ("date", "timestamp", "time", "duration")

RULES: dict[tuple[str | None, str | None], Rule] = {
    **{("bool", number): _bool_to_number for number in _NUMBERS},
    **{(number, "bool"): _number_to_bool for number in _NUMBERS},
    ("integer", "integer"): _integer_to_integer,
    ("integer", "float"): _integer_to_float,
    ("integer", "decimal"): _integer_to_decimal,
    ("float", "integer"): _float_to_integer,
    ("float", "float"): _float_to_float,
    ("float", "decimal"): _float_to_decimal,
    ("decimal", "integer"): _to_fixed_point,
    ("decimal", "float"): _decimal_to_float,
    ("decimal", "decimal"): _to_fixed_point,
    **{("integer", temporal): _integer_to_temporal for temporal in _TEMPORAL},
    **{(temporal, "integer"): _temporal_to_integer for temporal in _TEMPORAL},
    **{(temporal, temporal): _to_other_unit for temporal in ("timestamp", "time", "duration")},
    ("date", "date"): _by_arrow,
    ("date", "timestamp"): _by_arrow,
    ("timestamp", "date"): _timestamp_to_date,
    ("interval", "duration"): _interval_to_duration,
    ("duration", "interval"): _duration_to_interval,
    **{(source, "string"): _by_arrow for source in ("bool", *_NUMBERS, *_TEMPORAL, "bytes")},
    **{("string", target): _by_arrow for target in ("bool", "integer", "date", "string", "bytes")},
    ("string", "float"): _text_to_float,
    ("string", "decimal"): _text_to_decimal,
    ("string", "timestamp"): _text_to_timestamp,
    ("bytes", "bytes"): _by_arrow,
    **{("bytes", target): _bytes_as_text for target in ("bool", *_NUMBERS)},
}
"""By the families of the source and the target. A pair that is not here cannot be cast."""
