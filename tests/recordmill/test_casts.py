"""The table of casts, held to a model in plain Python. A time is there its count of units."""

import datetime
import math
import struct
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill.casts import Allow, LossError, cast, cast_revision
from recordmill.scalar_casts import family
from recordmill.schema import TIMESTAMP, is_list, parse_type, with_parts

NUMBERS = [
    *(pa.bool_(), pa.int8(), pa.uint8(), pa.int32(), pa.int64(), pa.uint64()),
    *(pa.float32(), pa.float64(), pa.decimal128(2, 2), pa.decimal128(10, 2)),
    *(pa.decimal128(38, 0), pa.decimal128(38, 30), pa.decimal256(60, 20)),
]
MOMENTS = [pa.date32(), TIMESTAMP, pa.timestamp("ns"), pa.timestamp("s")]
SPANS = [pa.duration("s"), pa.duration("us"), pa.duration("ns")]
CLOCKS = [pa.time32("s"), pa.time64("us")]
KINDRED = [
    (NUMBERS, NUMBERS),
    (NUMBERS, NUMBERS),
    *(([*kinds, pa.int64(), pa.int8()],) * 2 for kinds in (MOMENTS, SPANS, CLOCKS)),
]
NANOSECONDS = {"s": 10**9, "us": 1000, "ns": 1}
DAY = 86_400 * 10**9


class RefusedError(Exception):
    pass


def require(condition):
    if not condition:
        raise RefusedError


def unit_of(kind):
    return DAY if family(kind) == "date" else NANOSECONDS[kind.unit]


def range_of(kind):
    if family(kind) == "bool":
        return range(2)
    if family(kind) == "time":
        return range(DAY // unit_of(kind))
    if family(kind) == "decimal":
        return range(1 - 10**kind.precision, 10**kind.precision)
    low = 0 if pa.types.is_unsigned_integer(kind) else -(2 ** (kind.bit_width - 1))
    return range(low, low + 2**kind.bit_width)


def nearest_float(exact, kind):
    digits, lowest, highest = (24, -149, 128) if kind == pa.float32() else (53, -1074, 1024)
    power = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    power += abs(exact) >= Fraction(2) ** power
    step = Fraction(2) ** max(power - digits, lowest)
    require(abs(rounded := round(exact / step) * step) < 2**highest)
    return float(rounded)


def scalar_model(value, source, target):
    if family(source) == "float" and not math.isfinite(value):
        require(family(target) == "float")
        return value
    exact = Fraction(value)
    if family(target) == "float":
        return nearest_float(exact, target)
    if family(source) == "float" and family(target) == "decimal" and exact.denominator > 1:
        exact = Fraction(str(np.float32(value) if source == pa.float32() else value))
    if pa.types.is_temporal(source) and pa.types.is_temporal(target):
        exact *= Fraction(unit_of(source), unit_of(target))
    count = exact * 10 ** getattr(target, "scale", 0)
    require(count.denominator == 1 and int(count) in range_of(target))
    return exact


def model(value, source, target):
    if value is None:
        return None
    if pa.types.is_struct(target):
        require(all(value[name] is None for name in source.names if name not in target.names))
        kinds = {field.name: field.type for field in source}
        return {f.name: model(value.get(f.name), kinds.get(f.name), f.type) for f in target}
    if pa.types.is_map(target):
        return [(key, model(item, source.item_type, target.item_type)) for key, item in value]
    if is_list(target):
        require(len(value) == getattr(target, "list_size", len(value)))
        return [model(item, source.value_type, target.value_type) for item in value]
    return scalar_model(value, source, target)


def scalars(kind):
    if family(kind) == "bool":
        return st.booleans()
    if family(kind) == "float":
        usual = st.sampled_from([0.0, 1.0, 0.125, 19.99, -0.35, 2.0**31, 2.0**63, 2.0**64, 1e22])
        rounded = usual.map(lambda value: struct.unpack("f", struct.pack("f", value))[0])
        return st.floats(width=kind.bit_width) | (rounded if kind == pa.float32() else usual)
    counts = range_of(kind)
    round_ones = [n * 10**power for n in (0, 1, -1, 2, 35, 1999, 864) for power in range(32)]
    edges = [counts[0], counts[-1], 2**24 + 1, 2**53 + 1, *round_ones]
    whole = st.integers(counts[0], counts[-1]) | st.sampled_from([n for n in edges if n in counts])
    return (
        whole.map(lambda n: Decimal(f"{n}e-{kind.scale}")) if family(kind) == "decimal" else whole
    )


def values_of(kind):
    if pa.types.is_struct(kind):
        filled = st.fixed_dictionaries({field.name: values_of(field.type) for field in kind})
    elif pa.types.is_map(kind):
        filled = st.lists(st.tuples(st.just("key"), values_of(kind.item_type)), max_size=1)
    elif is_list(kind):
        size = getattr(kind, "list_size", 0)
        filled = st.lists(values_of(kind.value_type), min_size=size, max_size=size or 2)
    else:
        filled = scalars(kind)
    return filled | st.none()


def nested(pairs):
    lists = st.sampled_from([pa.list_, pa.large_list, lambda item: pa.list_(item, 2)])
    structs = st.sampled_from(["a", "ab", "ba"]).map(
        lambda names: lambda kind: pa.struct(dict.fromkeys(names, kind))
    )
    maps = st.just(lambda kind: pa.map_(pa.string(), kind))
    shapes = st.one_of([st.tuples(shape, shape) for shape in (lists, structs, maps)])
    return st.builds(lambda pair, wrap: (wrap[0](pair[0]), wrap[1](pair[1])), pairs, shapes)


FLAT = st.one_of([st.tuples(*map(st.sampled_from, kinds)) for kinds in KINDRED])


def counted(kind):
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if pa.types.is_large_list(kind):
        return pa.large_list(counted(kind.value_type))
    return with_parts(kind, counted)


def comparable(value):
    if isinstance(value, dict):
        return {name: comparable(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, str) else Fraction(value)


def assert_as_the_model(pair, data):
    source, target = pair
    hidden, *values = data.draw(st.lists(values_of(source), min_size=1, max_size=4))
    # A row before the slice must neither show nor fail the cast.
    column = pa.array([hidden, *values], counted(source)).view(source)[1:]
    try:
        wanted = [model(value, source, target) for value in values]
    except RefusedError:
        with pytest.raises(pa.ArrowInvalid):
            cast(column, target)
        return
    result = cast(column, target)
    result.validate(full=True)
    assert result.type == target
    assert comparable(result.view(counted(target)).to_pylist()) == comparable(wanted)


@settings(max_examples=150)
@given(FLAT | nested(FLAT), st.data())
def test_casts_agree_with_the_model(pair, data):
    assert_as_the_model(pair, data)


@pytest.mark.slow
@settings(max_examples=4000)
@given(FLAT | nested(FLAT) | nested(nested(FLAT)), st.data())
def test_many_casts_agree_with_the_model(pair, data):
    assert_as_the_model(pair, data)


@settings(max_examples=100)
@given(st.sampled_from(NUMBERS), st.data())
def test_a_number_comes_back_from_its_text(kind, data):
    column = pa.array([data.draw(values_of(kind))], kind)
    back = cast(cast(column, pa.string()), kind)
    assert comparable(back.to_pylist()) == comparable(column.to_pylist())


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("0.125", "decimal(10,2)"),
        ("1e-300", "decimal(10,2)"),
        ("1e-999", "decimal(10,2)"),
        ("1e300", "decimal(38,0)"),
        ("9" * 39, "decimal(38,0)"),
        ("1e39", "float32"),
        ("1e999", "float64"),
        ("1.5", "int64"),
        ("2", "bool"),
        ("2026-03-01T17:30:00", "date"),
        ("2026-03-01T17:30:00.0000001", "timestamp"),
    ],
)
def test_text_that_does_not_fit_fails(text, kind):
    with pytest.raises(pa.ArrowInvalid):
        cast(pa.array([text]), parse_type(kind))


@pytest.mark.parametrize(
    ("values", "kind", "allow"),
    [
        ([2**53 + 1], pa.float64(), Allow.ROUNDED_INTEGERS),
        ([0.1], pa.float32(), Allow.ROUNDED_FRACTIONS),
        ([Decimal("0.1234567890123456789")], pa.float64(), Allow.ROUNDED_FRACTIONS),
        (pa.array([1001], pa.timestamp("ns")), TIMESTAMP, Allow.CUT_NANOSECONDS),
        ([{"a": 1, "b": 2}], pa.struct({"a": pa.int8()}), Allow.DROPPED_FIELDS),
    ],
)
def test_each_loss_needs_its_own_leave(values, kind, allow):
    assert cast(pa.array(values), kind, allow).type == kind
    with pytest.raises(LossError):
        cast(pa.array(values), kind, ~allow)


def test_a_duration_is_an_interval_of_days_and_back():
    spans = [datetime.timedelta(days=3, hours=2), None, -datetime.timedelta(hours=25)]
    intervals = cast(pa.array(spans), pa.month_day_nano_interval())
    assert intervals.to_pylist() == [(0, 3, 7200 * 10**9), None, (0, -1, -3600 * 10**9)]
    assert cast(intervals[1:], pa.duration("us")).to_pylist() == spans[1:]
    with pytest.raises(LossError, match="months"):
        cast(pa.array([(1, 0, 0)], intervals.type), pa.duration("us"))


@pytest.mark.parametrize(
    ("source", "target", "revision"),
    [
        ("int64", "int32", 1),
        ("string", "timestamp", 1),
        ("float32", "float64", 1),
        ("struct<a: int8>", "struct<a: int64, b: bool>", 1),
        ("timestamp", "date", 2),
        ("list<decimal(9,2)>", "float64[2]", 2),
        ("map<string, int8>", "map<string, bool>", 2),
        ("struct<a: int8, b: bool>", "struct<a: int8>", 2),
    ],
)
def test_only_corrected_pairs_have_a_new_revision(source, target, revision):
    assert cast_revision(parse_type(source), parse_type(target)) == revision
