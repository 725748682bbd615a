"""The kernels against protobuf's own parser and serializer, and against TensorFlow's."""

import datetime
import decimal
import io
import random
import struct

import crc32c
import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill.errors import DataError
from recordmill.io_connectors.formats.tfrecord import _frames
from recordmill.io_connectors.formats.tfrecord.decoder import ExampleDecoder
from recordmill.io_connectors.formats.tfrecord.encoder import encode_examples
from recordmill.io_connectors.formats.tfrecord.framing import frame, read_payloads
from recordmill.schema import parse_schema, parse_type
from tests.fuzz.inputs import mutated
from tests.fuzz.targets.tfrecord import fuzz_examples, fuzz_frames

ITEMS = {
    "int64": ("int64_list", st.integers(-(2**63), 2**63 - 1)),
    "int8": ("int64_list", st.integers(-128, 127)),
    "uint32": ("int64_list", st.integers(0, 2**32 - 1)),
    "bool": ("int64_list", st.booleans()),
    "float32": ("float_list", st.floats(width=32, allow_nan=False)),
    "bytes": ("bytes_list", st.binary(max_size=20) | st.binary(min_size=110, max_size=140)),
    "string": ("bytes_list", st.text(max_size=12)),
}


def encoded(batch):
    stream = io.BytesIO(b"".join(encode_examples(batch).to_pylist()))
    return [payload for part in read_payloads(stream) for payload in part.to_pylist()]


def decoded(payloads, schema):
    return ExampleDecoder(schema).decode(pa.array(payloads, pa.binary()))


@st.composite
def batches(draw):
    rows, columns = draw(st.integers(1, 10)), {}
    for name in draw(st.sets(st.text(max_size=10) | st.just("k" * 125), min_size=1, max_size=4)):
        item = draw(st.sampled_from(sorted(ITEMS)))
        one = ITEMS[item][1]
        shapes = {
            item: one,
            f"list<{item}>": st.lists(one, max_size=30),
            f"{item}[2]": st.lists(one, min_size=2, max_size=2),
            f"list<list<{item}>>": st.lists(st.none() | st.lists(one, max_size=3), max_size=3),
        }
        kind = draw(st.sampled_from(list(shapes)))
        cells = draw(st.lists(st.none() | shapes[kind], min_size=rows, max_size=rows))
        columns[name] = (
            item,
            kind.count("list<") + kind.count("["),
            pa.array(cells, parse_type(kind)),
        )
    batch = pa.record_batch({name: array for name, (*_, array) in columns.items()})
    return batch[draw(st.integers(0, rows - 1)) :], columns


def as_message(tf, row, columns):
    def feature(item, values):
        if values is None:
            return tf.train.Feature()
        plain = [
            v.encode() if item == "string" else int(v) if item == "bool" else v for v in values
        ]
        return tf.train.Feature(**{ITEMS[item][0]: {"value": plain}})

    context, lists = {}, {}
    for name, cell in row.items():
        item, depth, _ = columns[name]
        if cell is not None and depth == 2:
            lists[name] = tf.train.FeatureList(feature=[feature(item, step) for step in cell])
        elif cell is not None:
            context[name] = feature(item, cell if depth else [cell])
    return tf.train.SequenceExample(
        context={"feature": context}, feature_lists={"feature_list": lists}
    )


@given(
    st.lists(
        st.tuples(
            st.lists(
                st.builds(
                    lambda bits, off: 2**bits + off,
                    st.sampled_from([0, 7, 14, 21, 28]),
                    st.integers(-1, 0),
                ),
                max_size=70,
            ),
            st.integers(0, 90),
        ),
        min_size=1,
        max_size=70,
    )
)
def test_padded_ids_at_each_varint_length(tf, rows):
    lists = [ids + [0] * padding for ids, padding in rows]
    columns = {"ids": lists, "first": [ids[0] if ids else None for ids, _ in rows]}
    schema = pa.schema({"first": pa.int64(), "ids": pa.list_(pa.int32())})
    batch = pa.RecordBatch.from_pydict(columns, schema)
    shapes = {"first": ("int64", 0, None), "ids": ("int64", 1, None)}
    theirs = [
        tf.train.Example(features=as_message(tf, row, shapes).context) for row in batch.to_pylist()
    ]
    assert list(map(tf.train.Example.FromString, encoded(batch))) == theirs
    assert decoded([one.SerializeToString() for one in theirs], schema).equals(batch)


@given(batches())
def test_agrees_with_protobuf_both_ways(tf, drawn):
    batch, columns = drawn
    messages = [as_message(tf, row, columns) for row in batch.to_pylist()]
    ours = [tf.train.SequenceExample.FromString(payload) for payload in encoded(batch)]
    assert [(m.context, m.feature_lists) for m in ours] == [
        (m.context, m.feature_lists) for m in messages
    ]
    assert decoded([m.SerializeToString() for m in messages], batch.schema).equals(batch)


@settings(max_examples=30)
@given(st.lists(st.binary(max_size=300), max_size=8))
def test_frames_agree_with_tensorflow(tf, tmp_path_factory, payloads):
    path = tmp_path_factory.mktemp("frames") / "records"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for payload in payloads:
            writer.write(payload)
    assert b"".join(frame(pa.array(payloads, pa.binary())).to_pylist()) == path.read_bytes()
    found = read_payloads(io.BytesIO(path.read_bytes()), block_bytes=37)
    assert [payload for part in found for payload in part.to_pylist()] == payloads


@pytest.mark.parametrize("portable", [False, True])
def test_checksum_agrees_with_the_crc32c_package(portable):
    data = random.Random(0).randbytes(20_000)
    for size in [*range(420), 3071, 3072, 3073, 19_990]:
        part = data[size % 7 :][:size]
        assert _frames.checksum(part, portable) == crc32c.crc32c(part)


def test_reference_bytes():
    assert frame(pa.array([b"", b"abc"])).to_pylist() == [
        bytes.fromhex("0000000000000000 29039807 d8ea82a2"),
        bytes.fromhex("0300000000000000 b099490e 616263 6e57f121"),
    ]
    wanted = bytes.fromhex("0a160a140a0161120f1a0d0a0b01ffffffffffffffffff01")
    assert encoded(pa.record_batch({"a": [[1, -1]]})) == [wanted]


def field(number, *parts):
    return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)


def example(*entries):
    return field(1, *(field(1, *entry) for entry in entries))


def ints(*parts):
    return field(2, field(3, *parts))


KEY, ONE, TWO, UNKNOWN = field(1, b"a"), field(1, b"\1"), field(1, b"\2"), b"\x78\x05"
VARIATIONS = {
    "unpacked": (example([KEY, ints(b"\x08\1\x08\2")]), [1, 2]),
    "two runs": (example([KEY, ints(ONE, TWO)]), [1, 2]),
    "unpacked then packed": (example([KEY, ints(b"\x08\1", TWO)]), [1, 2]),
    "value first": (example([ints(ONE), KEY]), [1]),
    "no value": (example([KEY]), None),
    "no key": (example([ints(ONE)]), None),
    "key twice": (example([field(1, b"b"), KEY, ints(ONE)]), [1]),
    "value twice": (example([KEY, ints(ONE), ints(TWO)]), [1, 2]),
    "entry twice": (example([KEY, ints(ONE)], [KEY, ints(TWO)]), [2]),
    "last entry kindless": (example([KEY, ints(ONE)], [KEY, field(2)]), None),
    "first entry of another kind": (example([KEY, field(2, field(1, ONE))], [KEY, ints(TWO)]), [2]),
    "concatenated": (example([KEY, ints(ONE)]) + example([KEY, ints(TWO)]), [2]),
    "kind twice": (example([KEY, field(2, field(3, ONE), field(3, TWO))]), [1, 2]),
    "kinds differ": (example([KEY, field(2, field(3, ONE), field(1), field(3, TWO))]), [2]),
    "unknown group": (b"\x7b\x08\1\x7c" + example([KEY, ints(ONE)]), [1]),
    "unknown in features": (field(1, UNKNOWN, field(1, KEY, ints(ONE))), [1]),
    "unknown in entry": (example([KEY, UNKNOWN, ints(ONE)]), [1]),
    "unknown in feature": (example([KEY, field(2, UNKNOWN, field(3, UNKNOWN, ONE))]), [1]),
    "redundant varints": (b"\x8a\x00" + example([KEY, ints(field(1, b"\x81\x00"))])[1:], [1]),
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_legal_variation(name):
    payload, values = VARIATIONS[name]
    # Records that are not last in their buffer may take the shortcut for scalars.
    assert decoded([payload] * 3, parse_schema({"a": "list<int64>"}))[0].to_pylist() == [values] * 3
    if values is None or len(values) == 1:
        scalars = decoded([payload] * 4, parse_schema({"a": "int64"}))[0].to_pylist()
        assert scalars == [values and values[0]] * 4


def test_unpacked_floats_and_replaced_text():
    floats = example([KEY, field(2, field(2, b"\x0d" + struct.pack("<f", 1.5)))])
    assert decoded([floats], parse_schema({"a": "float32"}))[0].to_pylist() == [1.5]
    twice = example(*([KEY, field(2, field(1, field(1, text)))] for text in (b"old", b"new")))
    assert decoded([twice] * 3, parse_schema({"a": "string"}))[0].to_pylist() == ["new"] * 3


@pytest.mark.parametrize(
    "payload",
    [
        example([KEY, ints(ONE)])[:-1],
        example([field(1, b"b"), field(2, field(2, field(1, b"123")))]),
        example([field(1, b"\xff"), ints(ONE)]),
        example([field(1, b"b"), ints(field(1, b"\x80"))]),
    ],
)
def test_malformed_records_are_refused(payload):
    with pytest.raises(DataError, match="record: raw"):
        decoded([payload], parse_schema({"a": "int64"}))


def test_damaged_records_fail_exactly_when_protobuf_fails(tf):
    rng = random.Random(0)
    batch = pa.record_batch({"a": [[1, 300, -1] * 9], "b": ["text"], "c": [0.5], "d": [7]})
    sound = encoded(batch)
    payloads = [mutated(rng, sound[0], sound) for _ in range(4000)]
    _, faults = ExampleDecoder(batch.schema).decode_leniently(pa.array(payloads))
    refused = []
    for row, payload in enumerate(payloads):
        try:
            tf.train.Example.FromString(payload)
        except DecodeError:
            refused.append(row)
    assert [fault.row for fault in faults if fault.column is None] == refused


@pytest.mark.parametrize("target", [fuzz_examples, fuzz_frames])
def test_a_short_fuzzing_run(target, tmp_path):
    for seed in range(25):
        target(random.Random(seed), tmp_path)


def test_layouts_and_column_order_do_not_change_the_bytes():
    texts, lists = ["x", None, "yy"] * 50, [[1], None, []] * 50
    plain = pa.record_batch({"a": texts, "b": lists})
    for text_type in (pa.dictionary(pa.int8(), pa.string()), pa.large_string(), pa.string_view()):
        columns = {
            "b": pa.array(lists, pa.large_list(pa.uint64())),
            "a": pa.array(texts, text_type),
        }
        assert encoded(pa.record_batch(columns)[11:]) == encoded(plain)[11:]


def test_values_of_many_megabytes(tf):
    blob = random.Random(0).randbytes(9 << 20)
    batch = pa.record_batch({"blob": [blob, b"", None], "ids": [list(range(10**6)), [], None]})
    payloads = encoded(batch)
    assert tf.train.Example.FromString(payloads[0]).features.feature["blob"].bytes_list.value == [
        blob
    ]
    assert decoded(payloads, batch.schema).equals(batch)


def test_times_and_decimals_keep_their_values(tf):
    moment = datetime.datetime(1970, 1, 2, 0, 0, 0, 5, datetime.UTC)
    row = {"t": moment, "d": moment.date(), "m": decimal.Decimal("-12.30"), "u": 2**63 - 1}
    schema = parse_schema({"t": "timestamp", "d": "date", "m": "decimal(9,2)", "u": "uint64"})
    batch = pa.RecordBatch.from_pylist([row, {}], schema)
    features = tf.train.Example.FromString(encoded(batch)[0]).features.feature
    assert features["t"].int64_list.value == [86_400_000_005]
    assert features["d"].int64_list.value == [1]
    assert features["m"].bytes_list.value == [b"-12.30"]
    assert decoded(encoded(batch), schema).equals(batch)


def test_small_floats_round_and_large_ones_pass_if_they_are_exact():
    values = [1234567.89, 2.0**24, 2.0**40, None, float("inf"), float("nan")]
    narrow = pa.array(values).cast(pa.float32())
    assert encoded(pa.record_batch({"x": values})) == encoded(pa.record_batch({"x": narrow}))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([2**63], pa.uint64()),
        pa.array([1e39]),
        pa.array([0.1, 2.0**24 + 1]),
        pa.array([[-1767225601.5]]),
        pa.array([[1, None]]),
        pa.array([1], pa.timestamp("ns")),
    ],
)
def test_values_that_would_be_lost_are_refused(column):
    with pytest.raises(DataError, match="column 'x'"):
        encoded(pa.record_batch({"x": column}))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 200, 1], "int8"),
        ([[1, 2], [1], None], "int64[2]"),
        ([b"a", b"\xed\xa0\x80", b"b"], "string"),
        (["1.5", "word", "2"], "decimal(9,2)"),
        ([None, 1.5, None], "int64"),
    ],
)
def test_a_value_that_does_not_fit_names_its_row(values, kind):
    records = pa.array(encoded(pa.record_batch({"x": values})))
    batch, faults = ExampleDecoder(parse_schema({"x": kind})).decode_leniently(records)
    assert (len(batch), [(fault.row, fault.column) for fault in faults]) == (2, [(1, "x")])
