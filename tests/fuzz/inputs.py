"""Random values, damage to bytes, and reading what was damaged."""

import struct

import pyarrow as pa

from tests.fuzz.guards import exact_array
from tests.support.helpers import Recorder, read_table

_TELLING_BYTES = b"\x00\x01\x08\x0a\x0b\x0c\x0d\x12\x1a\x7f\x80\xff"
_EDGES = [0, 1, 2, 127, 128, 255, 2**15, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1]
_EDGES += [2**63, 2**64 - 1]
_WORDS = [
    *"the of and a I to be with that have JavaScript lorem ipsum cookie policy".split(),
    *"... … . ! ? \" ' # - • [1] [] [edit] [citation [12 { 3.5 e.g.".split(),
    *"é É ß İ ǅ ﬃ 中文 。 ไทย \U0001f600 \U0010ffff \u0301 \u200b \ufeff \0 \x7f".split(" "),
    *("terms of use", "[citation needed]", "lorem ipsum", "x" * 70, "é" * 600),
]
_GAPS = [" "] * 8 + [
    "",
    "",
    "\n",
    ".\n",
    "\n\n",
    "\r\n",
    "\t",
    "\u00a0",
    "\u2028",
    "\u3000",
    "\x85",
]


def edge(rng):
    """A number at which sizes and counts tend to go wrong."""
    return rng.choice(_EDGES)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def protobuf(*fields):
    """A message of pairs of a field's number and its integer, float or bytes."""

    def field(number, value):
        if isinstance(value, bytes):
            return varint(number << 3 | 2) + varint(len(value)) + value
        if isinstance(value, float):
            return varint(number << 3 | 5) + struct.pack("<f", value)
        return varint(number << 3) + varint(value)

    return b"".join(field(*own) for own in fields)


def mutated(rng, data, others, telling=_TELLING_BYTES):
    data = bytearray(data)
    for _ in range(rng.randrange(4)):
        at, other = rng.randrange(len(data) + 1), rng.choice(others)
        width = rng.choice([4, 8])
        changes = [
            (at + 1, bytes([rng.choice(telling)])),
            (at + 1, rng.randbytes(1)),
            (at + rng.randrange(4), rng.randbytes(rng.randrange(4))),
            (at, bytes([rng.choice(telling)]) * rng.randrange(200)),
            (at, other[rng.randrange(len(other) + 1) :]),
            (at + 1, varint(edge(rng))),
            (at + width, edge(rng).to_bytes(8, "little")[:width]),
            (len(data), b""),
        ]
        stop, replacement = rng.choice(changes)
        data[at:stop] = replacement
        if rng.random() < 0.2:
            data += other
    return bytes(data)


def overwritten(rng, data, stride=1):
    """Of the same length, which gets past a check of the file's size."""
    data = bytearray(data)
    for _ in range(rng.randrange(1, 3) if data else 0):
        at = rng.randrange(len(data))
        at -= (at - len(data)) % stride * (at >= stride)
        number = rng.choice([edge(rng), rng.randrange(40), data[at] ^ 1 << rng.randrange(8)])
        new = number.to_bytes(8, "little")[: min(rng.choice([1, 4, 8]), len(data) - at)]
        data[at : at + len(new)] = new
    return bytes(data)


def misshapen(rng, value):
    """A JSON value in which a few parts are others, or are missing."""
    if rng.random() < 0.04:
        return rng.choice([None, -1, edge(rng), 1.5, "", "r", "int", [], {}, [[]], True, [value]])
    if isinstance(value, dict):
        return {key: misshapen(rng, own) for key, own in value.items() if rng.random() > 0.02}
    return [misshapen(rng, own) for own in value] if isinstance(value, list) else value


def sometimes(rng, chance, change, data, *more):
    return change(rng, data, *more) if rng.random() < chance else data


def size(rng, most=70):
    """Mostly small, and often around the widths of words and vectors."""
    return min(rng.choice([0, 1, 2, 3, 7, 8, 9, 16, 17, 33, 64, 65, rng.randrange(most + 1)]), most)


def text(rng):
    words = rng.sample(_WORDS, rng.randrange(1, 12))
    body = "".join(rng.choice(words) + rng.choice(_GAPS) for _ in range(size(rng, 120)))
    return body[: rng.choice([None, -1, size(rng)])] * rng.choice([1, 1, 1, 3])


def column(rng, make, kind, rows=None, nulls=0.15):
    """Often a slice, whose offsets and validity bits do not start at zero."""
    skip, rows = rng.choice([0, 0, 1, 9]), size(rng) if rows is None else rows
    nulls = rng.choice([0, nulls])
    values = [None if rng.random() < nulls else make(rng) for _ in range(skip + rows)]
    return exact_array(pa.array(values, kind))[skip:]


def stored(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


def read(source):
    """All rows. Offsets or texts that Arrow finds invalid are a finding."""
    table = read_table(source, Recorder() if source.reject_budget else None)
    table.validate(full=True)
    return table
