"""Feeds the kernels random batches and damaged records. A seed repeats a run."""

import argparse
import io
import random
import time

import numpy as np
import pyarrow as pa

import recordmill.io_connectors.formats.tfrecord as package
from recordmill.schema import is_list, parse_type
from tests.helpers import Recorder

ITEMS = ["int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "float32", "bool"]
ITEMS += ["string", "bytes", "string", "int64"]
SHAPES = ["{}", "{}", "{}", "list<{}>", "{}[3]", "list<list<{}>>"]
TELLING_BYTES = b"\x00\x01\x08\x0a\x0b\x0c\x0d\x12\x1a\x7f\x80\xff"


def random_value(rng, kind, nullable=True):
    if nullable and rng.random() < 0.15:
        return None
    if is_list(kind):
        steps = is_list(kind.value_type)
        size = getattr(kind, "list_size", rng.choice([0, 1, 2, 3 if steps else 70]))
        return [random_value(rng, kind.value_type, steps) for _ in range(size)]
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


def mutated(rng, data, others):
    data = bytearray(data)
    for _ in range(rng.randrange(4)):
        at, other = rng.randrange(len(data) + 1), rng.choice(others)
        changes = [
            (at + 1, bytes([rng.choice(TELLING_BYTES)])),
            (at + 1, rng.randbytes(1)),
            (at + rng.randrange(4), rng.randbytes(rng.randrange(4))),
            (at, bytes([rng.choice(TELLING_BYTES)]) * rng.randrange(200)),
            (at, other[rng.randrange(len(other) + 1) :]),
            (len(data), b""),
        ]
        stop, replacement = rng.choice(changes)
        data[at:stop] = replacement
        if rng.random() < 0.2:
            data += other
    return bytes(data)


def unpadded(data):
    """Arrow pads its allocations, which would hide a short overrun from the sanitizer."""
    return pa.py_buffer(np.frombuffer(data, np.uint8).copy())


def unpadded_array(payloads):
    offsets = np.cumsum([0, *map(len, payloads)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), unpadded(b"".join(payloads))]
    return pa.Array.from_buffers(pa.binary(), len(payloads), buffers)


def fuzz_once(rng):
    """Returns how many damaged inputs it tried."""
    # Imported late, so that `main` can put the sanitized kernels first on the package's path.
    from recordmill.io_connectors.formats.tfrecord import (
        _frames,
        _survey,
        decoder,
        encoder,
        framing,
    )

    batch = random_batch(rng)
    stream = b"".join(encoder.encode_examples(batch).to_pylist())
    (payloads,) = framing.read_payloads(io.BytesIO(stream), block_bytes=len(stream) + 1)
    right = decoder.ExampleDecoder(batch.schema)
    assert right.decode(payloads).equals(batch)
    wrong = decoder.ExampleDecoder(pa.schema((n, random_type(rng)) for n in batch.schema.names[1:]))

    sound = payloads.to_pylist()
    damaged = [mutated(rng, rng.choice(sound), sound) for _ in range(40)]
    # Alone in its buffer, a record has a guarded end.
    for group in [damaged, *([payload] for payload in [*damaged[:10], sound[0]])]:
        records = unpadded_array(group)
        for reader in (right, wrong):
            rows, faults = reader.decode_leniently(records)
            rows.validate(full=True)
            assert len(rows) + len(faults) == len(group)
        _survey.survey(records, False, True, 1000)
        assert _frames.unframe(framing.frame(records).cast(pa.binary())).equals(records)

    broken = mutated(rng, stream, sound)
    _frames.scan(memoryview(unpadded(broken)).cast("B") if broken else b"", 2**62, 1000, True)
    options = {"context": Recorder(), "block_bytes": rng.randrange(1, 2000)}
    for found in framing.read_payloads(io.BytesIO(broken), **options):
        assert set(found.to_pylist()) <= set(sound)
    return len(damaged) + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    parser.add_argument("--kernels", required=True, help="the folder of the sanitized build")
    arguments = parser.parse_args()
    package.__path__.insert(0, arguments.kernels)
    from recordmill.io_connectors.formats.tfrecord import _decode

    print(f"seed {arguments.seed}, on {_decode.__file__}", flush=True)
    rng, batches, inputs = random.Random(arguments.seed), 0, 0
    deadline = time.monotonic() + arguments.seconds
    while time.monotonic() < deadline:
        inputs += fuzz_once(rng)
        batches += 1
    print(f"no fault in {batches:,} batches and {inputs:,} damaged inputs")


if __name__ == "__main__":
    main()
