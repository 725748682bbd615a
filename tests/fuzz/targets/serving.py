"""The kernel between a request's dicts and its columns, against Arrow."""

import struct

import pyarrow as pa

from recordmill.serving._dicts import DictReader, DictWriter
from tests.fuzz.inputs import column, edge, size, text

_VALUES = {
    pa.bool_(): lambda rng: rng.random() < 0.5,
    pa.int32(): lambda rng: rng.randrange(-(2**31), 2**31),
    pa.int64(): lambda rng: rng.choice([rng.randrange(-3000, 3000), edge(rng) - 2**63]),
    pa.float32(): lambda rng: rng.choice([0.0, -0.0, 7, rng.uniform(-9, 9)]),
    pa.float64(): lambda rng: rng.choice([0.0, -0.0, 7, *struct.unpack("d", rng.randbytes(8))]),
    pa.string(): lambda rng: text(rng)[: size(rng, 40)],
}
_ODD = [True, 1, 1.5, 1e300, 2**24 + 1, 2**31, 2**53 + 1, 2**64, "1", "\ud800", b"1", [1]]


def _stacks(rng, kinds):
    types = rng.choices(kinds, k=1 + size(rng, 4))
    return [[f"é{n}.{m}" for m in range(1 + size(rng, 3))] for n in range(len(types))], types


def fuzz_reading_dicts(rng, folder):
    stacks, types = _stacks(rng, list(_VALUES))
    kinds = {name: kind for names, kind in zip(stacks, types, strict=True) for name in names}
    extra, rows = dict.fromkeys(map(str, range(size(rng, 99)))), []
    for _ in range(size(rng)):
        row = {n: _VALUES[kind](rng) if rng.random() < 0.8 else None for n, kind in kinds.items()}
        items = [*row.items(), *extra.items()]
        rows.append(dict(rng.sample(items, len(items)) if rng.random() < 0.3 else items))
    is_odd = rows and rng.random() < 0.5
    if is_odd:
        row, name = rng.choice(rows), rng.choice(list(kinds))
        row[name] = rng.choice(_ODD)
        if rng.random() < 0.2:
            del row[name]
    arrays = DictReader(stacks, types).read(rows)
    if arrays is None and is_odd:
        return
    for array, names, kind in zip(arrays, stacks, types, strict=True):
        array.validate(full=True)
        wanted = pa.array([row[name] for name in names for row in rows], kind)
        assert array.type == kind and repr(array.to_pylist()) == repr(wanted.to_pylist())


def fuzz_writing_dicts(rng, folder):
    values = _VALUES | {pa.list_(pa.int8()): lambda rng: [1] * size(rng, 3)}
    (stacks, types), count = _stacks(rng, list(values)), size(rng, 200)
    arrays, columns = [], {}
    for names, kind in zip(stacks, types, strict=True):
        arrays.append(column(rng, values[kind], kind, count * len(names)))
        columns |= {name: arrays[-1].slice(n * count, count) for n, name in enumerate(names)}
    order = rng.sample(list(columns), len(columns))
    rows = DictWriter(stacks, order).write(arrays, count)
    assert repr(rows) == repr(pa.table(columns).select(order).to_pylist())
