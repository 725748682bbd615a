import datetime
import decimal
import struct

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from recordmill.engine.compute.hashing import key_hash
from recordmill.randomness import permute

ALL_ONES = 2**64 - 1


def hashed(*columns):
    return key_hash(columns, len(columns[0])).tolist()


def by_the_manual(*key, seed=0):
    state = seed
    for value in key:
        if value is None:
            state = xxhash.xxh64_intdigest(b"", state ^ ALL_ONES)
            continue
        if isinstance(value, list):
            value = b"".join(struct.pack("<Q", by_the_manual(item)) for item in value)
        elif isinstance(value, float):
            value = struct.pack("<d", value + 0.0)
        elif isinstance(value, int):
            value = struct.pack("<Q", value & ALL_ONES)
        state = xxhash.xxh64_intdigest(value.encode() if isinstance(value, str) else value, state)
    return state


KINDS = [
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.uint64(), st.integers(0, ALL_ONES)),
    (pa.float64(), st.floats(allow_nan=False)),
    (pa.string(), st.text()),
    (pa.binary(), st.binary(max_size=200)),
    (pa.list_(pa.string()), st.lists(st.none() | st.text(max_size=3), max_size=9)),
]


@pytest.mark.slow
@given(st.lists(st.tuples(*(st.none() | values for _, values in KINDS)), min_size=2))
def test_agrees_with_the_xxhash_library_on_sliced_columns(rows):
    columns = [pa.array([row[n] for row in rows], kind)[1:] for n, (kind, _) in enumerate(KINDS)]
    assert hashed(*columns) == [by_the_manual(*row) for row in rows[1:]]


@pytest.mark.parametrize(
    ("key", "vector"),
    [
        ((0,), "34c96acdcadb1bbb"),
        ((1,), "9f29cb17a2a49995"),
        ((-1,), "85d136adb773c6c9"),
        (("",), "ef46db3751d8e999"),
        (("user-42",), "397e9d3a76af7c81"),
        ((None,), "298f4c84b24f5380"),
        ((0.5,), "48cb5e118059da42"),
        (("user-42", 1), "eaa8c6df612ce2ba"),
        (([1, 2],), "562079c74c9daea1"),
    ],
)
def test_documented_vectors(key, vector):
    assert hashed(*(pa.array([value]) for value in key)) == [int(vector, 16)]


def test_does_not_depend_on_width():
    same = [pa.array([1], kind) for kind in ("int8", "uint16", "int32", "int64", "uint64")]
    same += [pa.array([True]), pa.array([datetime.date(1970, 1, 2)])]
    assert {hashed(column)[0] for column in same} == {by_the_manual(1)}
    assert hashed(pa.array([-1], pa.int8())) == [by_the_manual(-1)]
    assert hashed(pa.array([0.5, -0.0], pa.float32())) == hashed(pa.array([0.5, 0.0]))
    assert hashed(pa.array([decimal.Decimal("1.50")])) == [by_the_manual("1.50")]


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000])
def test_permute_is_a_permutation(size):
    ranks, full = np.arange(size, dtype=np.uint64), lambda value: np.full(size, value, np.uint64)
    assert sorted(permute(ranks, full(size), full(7)).tolist()) == list(range(size))
