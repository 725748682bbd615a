"""Sorting, hashing, numbering and moving rows, each against plain Python."""

import bisect
import collections

import numpy as np
import pyarrow as pa
import xxhash

from recordmill.engine.compute._text_table import TextIndex, TextTable, find_each
from recordmill.engine.compute.batch import ENCODED, Batch
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.int64_keys import sorted_order
from recordmill.engine.shuffle._take import take
from recordmill.engine.shuffle.ranges import KEYS, range_of
from recordmill.engine.shuffle.row_buffer import RowBuffer
from recordmill.engine.sql import _streams
from tests.fuzz.inputs import column, size


def _key(rng):
    return "".join(rng.choices("a\0é", k=size(rng, 9))) * rng.choice([1, 1, 1, 9])


def _bytes(rng):
    return bytes(rng.choices(b"\0\1\xff", k=size(rng)))


def fuzz_sorting(rng, folder):
    rows, numbers = size(rng, 5000), np.random.default_rng(rng.getrandbits(32))
    columns = [
        numbers.integers(-(2**63), 2**63, rows) >> rng.randrange(64)
        for _ in range(rng.randrange(1, 4))
    ]
    assert sorted_order(columns).tolist() == np.lexsort(columns[::-1]).tolist()


def fuzz_hashing(rng, folder):
    values, seed = column(rng, _bytes, pa.binary()), rng.getrandbits(64)
    found = key_hash([values], len(values), seed).tolist()
    for own, hashed in zip(values.to_pylist(), found, strict=True):
        assert own is None or hashed == xxhash.xxh64_intdigest(own, seed)
    lists = column(rng, lambda rng: [_key(rng)] * size(rng, 3), pa.list_(pa.string()))
    assert (
        key_hash([lists], len(lists))[1:].tolist() == key_hash([lists[1:]], len(lists[1:])).tolist()
    )


def fuzz_text_tables(rng, folder):
    parts = [column(rng, _key, pa.string(), size(rng, 400)) for _ in range(rng.randrange(1, 4))]
    added, counted, numbered = (TextTable(size(rng), rng.random() < 0.5) for _ in range(3))
    index, numbers, places, first = TextIndex(sum(map(len, parts))), {}, {}, 1
    for part in parts:
        wanted = [
            0 if own is None else numbers.setdefault(own, len(numbers) + 1)
            for own in part.to_pylist()
        ]
        assert added.add(part).tolist() == wanted
        for table in (index, numbered):
            table.number(part.drop_null(), first)
        for own in part.drop_null().to_pylist():
            places.setdefault(own, first)
            first += 1
    counted.count(parts)
    texts, counts, _ = counted.entries()
    wanted = collections.Counter(own for part in parts for own in part.drop_null().to_pylist())
    assert dict(zip(texts.to_pylist(), counts.tolist(), strict=True)) == wanted
    asked = column(rng, _key, pa.string())
    for table in (index, numbered):
        assert table.find(asked).tolist() == [places.get(own, 0) for own in asked.to_pylist()]
    thirds = asked[len(asked) % 3 :]
    found = find_each([index, numbered, index], thirds)
    assert found.tolist() == [places.get(own, 0) for own in thirds.to_pylist()]


def fuzz_stream_capsules(rng, folder):
    batches = [pa.record_batch({"x": column(rng, _key, pa.string())}) for _ in range(2)]
    capsules = [batch.__arrow_c_stream__() for batch in batches]
    _streams.swap(*capsules)
    assert pa.RecordBatchReader._import_from_c_capsule(capsules[0]).read_all() == pa.table(
        batches[1]
    )
    _streams.swap(*capsules)
    assert pa.RecordBatchReader._import_from_c_capsule(capsules[0]).read_all() == pa.table(
        batches[0]
    )


def fuzz_ranges(rng, folder):
    keys, edges = (
        column(rng, _bytes, KEYS, nulls=0),
        sorted({_bytes(rng) for _ in range(size(rng))}),
    )
    wanted = [bisect.bisect_right(edges, own) for own in keys.to_pylist()]
    assert range_of(keys, pa.array(edges, KEYS)).tolist() == wanted


def fuzz_gathering(rng, folder):
    kind = ENCODED.field(0).type
    parts = [
        column(rng, lambda rng: rng.randbytes(size(rng, 300)), kind, nulls=0) for _ in range(3)
    ]
    records = [own for part in parts for own in part.to_pylist()]
    held = [Batch(pa.record_batch([own], ENCODED), np.zeros(len(own), np.uint64)) for own in parts]
    order = np.array(rng.sample(range(len(records)), len(records)), np.intp)
    taken = RowBuffer(held).take(order, [size(rng, len(order)), len(order)])
    found = [own for rows in taken for own in rows.data.column(0).to_pylist()]
    assert found == [records[own] for own in order]


def fuzz_taking(rng, folder):
    lists = [(lambda rng: list(_bytes(rng)), pa.list_(kind)) for kind in (pa.int32(), pa.int64())]
    make, kind = rng.choice([(_bytes, pa.binary()), (size, pa.int32()), (size, pa.int64()), *lists])
    values = pa.concat_arrays([column(rng, make, kind, 1 + size(rng))])
    picked = np.array(rng.choices(range(len(values)), k=1 + size(rng)), np.int64)
    taken = take(values, picked)
    assert taken is None or taken.equals(values.take(picked))
