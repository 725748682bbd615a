"""Compressed streams, and records of a fixed length."""

import io

from recordmill.io_connectors import FixedLengthSource
from recordmill.io_connectors.storage import compression
from tests.fuzz.inputs import mutated, read, size, sometimes, stored, text

_FIELDS = [
    ({"type": "int32", "byte_order": "big"}, b"\0\0\1\2"),
    ({"type": "bool"}, b"\1"),
    ({"type": "float32[2]"}, bytes(8)),
    ({"type": "string", "length": 4}, "aé ".encode()),
    ({"type": "int16", "length": 4, "text": True}, b" +12"),
    ({"type": "float32", "length": 5, "text": True}, b"1.5e3"),
    ({"type": "decimal(4,2)", "length": 5, "text": True}, b"12.50"),
    ({"type": "date", "length": 10, "text": True}, b"2024-01-31"),
    ({"type": "timestamp", "length": 20, "text": True}, b"2024-01-31T01:02:03Z"),
]


def fuzz_compression(rng, folder):
    codec, plain = rng.choice(list(compression.LEVELS)), text(rng).encode()
    member = io.BytesIO()
    compressor = compression.Compressor(member.write, codec, 1)
    compressor.write(plain)
    compressor.finish()
    members = rng.randrange(1, 4)
    sound = member.getvalue() * members
    content = sometimes(rng, 0.7, mutated, sound, [sound])
    compression.detect(content)
    found = compression.decompressing(io.BytesIO(content), codec, "in").read()
    assert content != sound or found == plain * members


def fuzz_fixed_length(rng, folder):
    lines = rng.random() < 0.5
    choices = [own for own in _FIELDS if "length" in own[0] or not lines]
    fields, values = zip(*rng.sample(choices, rng.randrange(1, 4)), strict=True)
    record = b"".join(values)
    options = {"lines": True} if lines else {"record_bytes": len(record)}
    for key in ["skip_rows"] if lines else ["header_bytes", "footer_bytes", "hop_bytes"]:
        options[key] = size(rng) * (rng.random() < 0.2)
    content = (record + rng.choice([b"\n", b"\r\n"]) * lines) * size(rng, 20)
    source = FixedLengthSource(
        path=stored(folder, "in", mutated(rng, content, [content], b" \0\r\n+-.e9\xff")),
        fields=[own | {"name": f"c{n}"} for n, own in enumerate(fields)],
        split_bytes=rng.choice([None, 1 + size(rng)]),
        max_bad_rows=rng.choice([0, 999, 999]),
        **options,
    )
    read(source)
