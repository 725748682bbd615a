"""Random batches as Examples, and damaged records and event files."""

import io
import struct

import pyarrow as pa

from recordmill.io_connectors import EventsSource, TFRecordSource
from recordmill.io_connectors.formats.tfrecord import _frames, decoder, encoder, framing
from recordmill.schema import is_list, parse_type
from tests.fuzz.inputs import mutated, protobuf, read, size, sometimes, stored
from tests.support.helpers import Recorder

ITEMS = ["int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "float32", "bool"]
ITEMS += ["string", "bytes", "string", "int64"]
SHAPES = ["{}", "{}", "{}", "list<{}>", "{}[3]", "list<list<{}>>"]


def random_value(rng, kind, nullable=True):
    if nullable and rng.random() < 0.15:
        return None
    if is_list(kind):
        steps = is_list(kind.value_type)
        count = getattr(kind, "list_size", rng.choice([0, 1, 2, 3 if steps else 70]))
        return [random_value(rng, kind.value_type, steps) for _ in range(count)]
    if kind == pa.string():
        return "".join(rng.choices("ab€\U0001f600", k=rng.choice([0, 1, 8, 45])))
    if kind == pa.binary():
        return rng.randbytes(rng.choice([0, 1, 15, 16, 17, rng.randrange(300)]))
    if kind == pa.float32():
        return rng.random()
    if kind == pa.bool_():
        return rng.random() < 0.5
    value = rng.getrandbits(rng.randrange(kind.bit_width))
    return -value if pa.types.is_signed_integer(kind) and rng.random() < 0.2 else value


def random_type(rng):
    return parse_type(rng.choice(SHAPES).format(rng.choice(ITEMS)))


def random_batch(rng):
    rows, columns = rng.randrange(1, 12), {}
    for number in range(rng.randrange(1, 6)):
        kind = random_type(rng)
        name = "k" * rng.choice([0, 1, 7, 16, 115, 130]) + str(number)
        columns[name] = pa.array([random_value(rng, kind) for _ in range(rows)], kind)
    return pa.record_batch(columns)[rng.randrange(rows) :]


def framed(payloads):
    return b"".join(framing.frame(pa.array(payloads, pa.binary())).to_pylist())


def encoded(batch):
    stream = b"".join(encoder.encode_examples(batch).to_pylist())
    (payloads,) = framing.read_payloads(io.BytesIO(stream), block_bytes=len(stream) + 1)
    return payloads


def fuzz_examples(rng, folder):
    batch = random_batch(rng)
    payloads, right = encoded(batch), decoder.ExampleDecoder(batch.schema)
    assert right.decode(payloads).equals(batch)
    wrong = decoder.ExampleDecoder(pa.schema((n, random_type(rng)) for n in batch.schema.names[1:]))
    sound = payloads.to_pylist()
    damaged = [mutated(rng, rng.choice(sound), sound) for _ in range(40)]
    # Alone in its buffer, a record has a guarded end.
    for group in [damaged, *([payload] for payload in [*damaged[:10], sound[0]])]:
        for reader in (right, wrong):
            rows, faults = reader.decode_leniently(pa.array(group, pa.binary()))
            rows.validate(full=True)
            assert len(rows) + len(faults) == len(group)


def fuzz_frames(rng, folder):
    sound = [rng.randbytes(size(rng, 3000)) for _ in range(rng.randrange(1, 12))]
    assert _frames.checksum(sound[0]) == _frames.checksum(sound[0], portable=True)
    broken = mutated(rng, framed(sound), [framed(sound)])
    options = {"context": Recorder(), "block_bytes": rng.randrange(1, 2000)}
    for found in framing.read_payloads(io.BytesIO(broken), **options):
        # A length and its checksum, copied over a payload of 8 bytes, make a sound frame.
        assert all(own in sound or framed([own]) in broken for own in found.to_pylist())


def fuzz_tfrecord_files(rng, folder):
    sound = encoded(random_batch(rng)).to_pylist()
    content = framed([sometimes(rng, 0.3, mutated, own, sound) for own in sound])
    path = stored(folder, "in.tfrecord", sometimes(rng, 0.3, mutated, content, [content]))
    read(TFRecordSource(path=path, split_bytes=rng.choice([None, 300]), max_bad_rows=size(rng)))


def fuzz_events(rng, folder):
    shape = protobuf((2, protobuf((1, 2))))
    values = [
        (2, 1.5),
        (8, protobuf((1, 1), (2, shape), (4, struct.pack("<2f", 1, 2)))),
        (8, protobuf((1, 1), (5, struct.pack("<f", 1)))),
        (8, protobuf((1, 7), (8, b"text"))),
        (8, protobuf((1, 9), (2, shape), (10, b"\1\2"))),
        (5, protobuf((6, bytes(16)), (7, bytes(16)))),
    ]
    events = [protobuf((3, b"brain.Event:2"))]
    for step in range(rng.randrange(1, 4)):
        value = protobuf((1, b"loss"), rng.choice(values), (9, protobuf((1, protobuf((1, b"x"))))))
        value = sometimes(rng, 0.6, mutated, value, [value])
        events.append(
            sometimes(rng, 0.2, mutated, protobuf((2, step), (5, protobuf((1, value)))), events)
        )
    read(EventsSource(path=stored(folder, "events.out.tfevents.1.a", framed(events))))
