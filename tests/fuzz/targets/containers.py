"""Binary files whose frames are parsed in Python. Checksums are made to fit the damage."""

import functools
import gzip
import io
import json
import struct
import tarfile
import zlib

import numpy as np
import pyarrow as pa
import zstandard

from recordmill import CheckpointReader
from recordmill.io_connectors import (
    ArrowSource,
    AvroSource,
    CheckpointSource,
    MegatronSource,
    WebDatasetSource,
)
from recordmill.io_connectors.formats.array_record.chunks import record_in
from recordmill.io_connectors.formats.checkpoint.index import masked_crc, piece_key
from recordmill.io_connectors.formats.megatron.index import write_index
from tests.fuzz.inputs import (
    column,
    edge,
    misshapen,
    mutated,
    overwritten,
    protobuf,
    read,
    size,
    sometimes,
    stored,
    text,
    varint,
)


def _or_edge(rng, number, chance=0.04):
    return edge(rng) if rng.random() < chance else number


def _tensor(rng, shape, is_text):
    """A checkpoint's entry for a tensor at the start of the data file, and that file."""
    count, odd = int(np.prod(shape)), functools.partial(_or_edge, rng)
    data = summed = rng.randbytes(4 * count)
    if is_text:
        tail = bytes(4) + b"ab" * count
        data, summed = varint(odd(2)) * count + tail, struct.pack("<I", 2) * count + tail
    dimensions = protobuf(*((2, protobuf((1, odd(own)))) for own in shape))
    kind = rng.randrange(40) if rng.random() < 0.2 else 7 if is_text else 1
    facts = protobuf((1, kind), (2, dimensions), (3, odd(0)), (4, odd(0)), (5, odd(len(data))))
    return facts + b"\x35" + struct.pack("<I", masked_crc(summed)), data


def _table_block(rng, entries):
    block = b"".join(
        b"\0" + varint(len(key)) + varint(len(own)) + key + own for key, own in entries
    )
    block = sometimes(rng, 0.1, mutated, block + struct.pack("<2I", 0, 1), [block])
    if packed := rng.random() < 0.3:
        block = sometimes(rng, 0.2, mutated, pa.compress(block, "snappy", asbytes=True), [block])
    block += bytes([packed])
    return block + struct.pack("<I", masked_crc(block))


def fuzz_checkpoint(rng, folder):
    shape = [rng.randrange(1, 4) for _ in range(rng.randrange(4))]
    entry, data = _tensor(rng, shape, rng.random() < 0.3)
    entries = {b"": protobuf((1, 1), (3, protobuf((1, 1)))), b"t": entry}
    if rng.random() < 0.4:
        extents = [(_or_edge(rng, 0) % 2**63, own) for own in shape]
        entries[piece_key(b"t", extents)] = entry
        piece = protobuf(*((1, protobuf((1, at), (2, own))) for at, own in extents))
        entries[b"t"] = _tensor(rng, shape, False)[0] + protobuf((7, piece))
    sound = list(entries.values())
    first = _table_block(
        rng, [(key, sometimes(rng, 0.2, mutated, own, sound)) for key, own in entries.items()]
    )
    second = _table_block(rng, [(b"u", b"\0" + varint(len(first) - 5))])
    footer = (b"\0\0" + varint(len(first)) + varint(len(second) - 5)).ljust(40, b"\0")
    index = first + second + footer + bytes.fromhex("57fb808b247547db")
    stored(folder, "c.index", sometimes(rng, 0.1, overwritten, index))
    stored(folder, "c.data-00000-of-00001", data)
    if rng.random() < 0.5:
        read(CheckpointSource(path=folder / "c", tensor="t", split_bytes=rng.choice([1, 1 << 20])))
    else:
        reader = CheckpointReader(folder / "c")
        for name in reader.variable_shapes:
            reader.get_tensor(name)


def _long(number):
    return varint(2 * number)


def _sized(content):
    return _long(len(content)) + content


_AVRO_VALUES = [
    ("long", _long(300)),
    ("string", _sized("größe".encode())),
    (["null", "double"], b"\2" + bytes(8)),
    ({"type": "array", "items": "int"}, b"\4\2\4\0"),
    ({"type": "array", "items": "null"}, b"\4\0"),
    ({"type": "map", "values": "boolean"}, b"\2\2k\1\0"),
    ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, b"\2"),
    ({"type": "fixed", "name": "f", "size": 2}, b"ab"),
    ({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, b"\4\1\2"),
    ({"type": "long", "logicalType": "timestamp-millis"}, _long(10**12)),
    ({"type": "int", "logicalType": "date"}, _long(20_000)),
    ({"type": "string", "logicalType": "uuid"}, _sized(b"0" * 32)),
    (
        {"type": "record", "name": "n", "fields": [{"name": "x", "type": ["int", "string"]}]},
        b"\0\2",
    ),
]
_AVRO_CODECS = {
    b"null": bytes,
    b"deflate": lambda own: zlib.compress(own, wbits=-15),
    b"snappy": lambda own: pa.compress(own, "snappy", asbytes=True) + zlib.crc32(own).to_bytes(4),
    b"zstandard": zstandard.compress,
}


def fuzz_avro(rng, folder):
    kinds, values = zip(*rng.sample(_AVRO_VALUES, rng.randrange(1, 4)), strict=True)
    fields = [{"name": f"c{n}", "type": kind} for n, kind in enumerate(kinds)]
    schema = sometimes(rng, 0.4, misshapen, {"type": "record", "name": "r", "fields": fields})
    codec, sync = rng.choice(list(_AVRO_CODECS)), rng.randbytes(16)
    notes = b"avro.schema", json.dumps(schema).encode(), b"avro.codec", codec
    content = b"Obj\1\4" + b"".join(map(_sized, notes)) + b"\0" + sync
    for _ in range(rng.randrange(3)):
        rows = size(rng, 40)
        block = _AVRO_CODECS[codec](sometimes(rng, 0.4, mutated, b"".join(values) * rows, values))
        block = sometimes(rng, 0.1, mutated, block, [block])
        content += _long(_or_edge(rng, rows)) + _sized(block) + sync
    path = stored(folder, "in.avro", sometimes(rng, 0.2, mutated, content, [content]))
    read(AvroSource(path=path, split_bytes=rng.choice([None, 100])))


def _tar_header(rng, header):
    header = bytearray(header)
    at, width = rng.choice([(0, 100), (124, 12), (124, 12), (156, 1), (257, 8), (345, 20)])
    number = edge(rng)
    spellings = [b"%o" % number, b"\x80" + number.to_bytes(11), b"\xff" * 12, b"-1000", b"./"]
    new = rng.choice([*spellings, rng.randbytes(width), bytes([rng.choice(b"0125LKxgS")])])
    header[at : at + width] = new.ljust(width, b"\0")[:width]
    header[148:156] = b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    return header


def fuzz_tar(rng, folder):
    content, layout = b"", rng.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    parts = {"txt": "größe".encode(), "cls": b"7", "json": b'{"a": [1]}', "jpg": b"\xff\xd8"}
    endings = rng.sample(list(parts), 2)
    for number in range(rng.randrange(1, 4)):
        key = rng.choice(["", "a/", "é" * 70]) + str(number)
        for ending in endings:
            data = sometimes(rng, 0.1, mutated, parts[ending], [b""])
            member = tarfile.TarInfo(f"{key}.{ending}")
            member.size = len(data)
            head = member.tobuf(layout)
            first, long_name, last = head[:-512][:512], head[512:-512], head[-512:]
            content += first and sometimes(rng, 0.1, _tar_header, first)
            content += (
                long_name and sometimes(rng, 0.3, overwritten, long_name[:16]) + long_name[16:]
            )
            content += sometimes(rng, 0.15, _tar_header, last) + data + bytes(-len(data) % 512)
    path = stored(folder, "in.tar", sometimes(rng, 0.1, mutated, content + bytes(1024), [content]))
    read(WebDatasetSource(path=path, split_bytes=rng.choice([None, 1500]), max_bad_rows=size(rng)))


def fuzz_megatron(rng, folder):
    lengths = np.array([size(rng, 9) for _ in range(rng.randrange(1, 6))], np.int32)
    dtype, index = rng.choice(["uint8", "uint16", "int32", "int64", "float32"]), io.BytesIO()
    write_index(index, dtype, [lengths])
    content = sometimes(rng, 0.8, overwritten, index.getvalue(), rng.choice([1, 4, 8]))
    stored(folder, "in.idx", sometimes(rng, 0.1, mutated, content, [content]))
    data = np.arange(lengths.sum()).astype(dtype).tobytes()
    path = stored(folder, "in.bin", sometimes(rng, 0.1, mutated, data, [data]))
    read(MegatronSource(path=path, split_bytes=rng.choice([None, 8])))


def fuzz_array_record_chunks(rng, folder):
    record = rng.randbytes(size(rng)) * rng.randrange(9)
    sizes, body = varint(len(record)), record
    if packed := rng.random() < 0.6:
        framing = zstandard.ZstdCompressor(write_content_size=rng.random() < 0.5)
        body = varint(_or_edge(rng, len(record), 0.2)) + framing.compress(record)
    chunk = bytes(40) + (b"z" if packed else b"\0") + varint(len(sizes)) + sizes + body
    damaged = chunk[:40] + mutated(rng, chunk[40:], [chunk])
    assert isinstance(record_in(damaged, rng.choice([64, 64, 65_536 - size(rng)])), bytes)


def fuzz_arrow(rng, folder):
    texts = column(rng, lambda rng: rng.choice([text(rng)[:9], "a" * size(rng)]), pa.string())
    batch, content = pa.record_batch({"text": texts}), pa.BufferOutputStream()
    with pa.ipc.new_stream(content, batch.schema) as writer:
        writer.write_batch(batch)
    # The schema is Arrow's to parse, and the buffers are ours to check.
    whole, head = content.getvalue().to_pybytes(), len(batch.schema.serialize())
    damaged = whole[:head] + overwritten(rng, whole[head:], 4)
    packed = rng.random() < 0.3
    read(
        ArrowSource(path=stored(folder, "in.arrow", gzip.compress(damaged) if packed else damaged))
    )
