import gzip
import hashlib
import io
import struct

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.formats.fixed_length import records
from recordmill.io_connectors.formats.fixed_length.sink import FixedLengthSink
from recordmill.io_connectors.formats.fixed_length.source import FixedLengthSource
from tests.support.contract import ConnectorContract
from tests.support.helpers import Recorder, read_table, write_table
from tests.support.tiny_sizes import resized


class TestContract(ConnectorContract):
    @pytest.fixture
    def table(self):
        scores = pa.array([0.5, 1.0, -2.25] * 8, pa.float32())
        return pa.table({"id": range(-3, 21), "score": scores, "text": ["a b", None, "größe"] * 8})

    @pytest.fixture(params=["binary", "gzip", "lines"])
    def make_sink(self, tmp_path, request):
        length = {"length": 6} if request.param == "lines" else {}
        fields = [
            {"name": "id", "type": "int64", "byte_order": "big", **length},
            {"name": "score", "type": "float32", **length},
            {"name": "text", "type": "string", "length": 8},
        ]
        options = {
            "binary": {"header_hex": "1f8b08", "footer_hex": "03", "hop_bytes": 23},
            "gzip": {"compression": "gzip"},
            "lines": {"lines": True},
        }[request.param]
        return lambda **more: FixedLengthSink(path=tmp_path, fields=fields, **options, **more)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: FixedLengthSource(path=tmp_path, **options)


@pytest.fixture
def read(tmp_path):
    def read(content, context=None, **options):
        (tmp_path / "data").write_bytes(content)
        return read_table(FixedLengthSource(path=tmp_path / "data", **options), context)

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("size", "header", "footer", "hop", "starts", "leftover"),
    [
        (12, 0, 0, 0, [0, 4, 8], 0),
        (14, 0, 0, 0, [0, 4, 8], 2),
        (17, 2, 3, 0, [2, 6, 10], 0),
        (19, 2, 3, 0, [2, 6, 10], 2),
        (0, 0, 0, 0, [], 0),
        (3, 0, 0, 0, [], 3),
        (5, 2, 3, 0, [], 0),
        (4, 2, 3, 0, None, 0),
        (1, 2, 0, 0, None, 0),
        (12, 0, 0, 4, [0, 4, 8], 0),
        (10, 0, 0, 2, [0, 2, 4, 6], 0),
        (11, 0, 0, 3, [0, 3, 6], 1),
        (15, 0, 0, 6, [0, 6], 3),
        (16, 0, 0, 6, [0, 6, 12], 0),
        (12, 1, 2, 1, [1, 2, 3, 4, 5, 6], 0),
        (18, 2, 3, 5, [2, 7], 3),
        (20, 2, 3, 5, [2, 7, 12], 0),
    ],
)
def test_record_positions(read, pack, size, header, footer, hop, starts, leftover):
    content = pack(bytes(range(size)))
    layout = {"record_bytes": 4, "header_bytes": header, "footer_bytes": footer, "hop_bytes": hop}
    if starts is None:
        with pytest.raises(DataError, match="header and footer"):
            read(content, **layout, partial_record="drop")
        return
    wanted = [bytes(range(start, start + 4)) for start in starts]
    for split_bytes in (1, 9, None):
        options = {"partial_record": "drop" if leftover else "error", "split_bytes": split_bytes}
        assert read(content, **layout, **options)["record"].to_pylist() == wanted
    if leftover:
        with pytest.raises(DataError, match=f"{leftover} leftover bytes"):
            read(content, **layout)


@given(
    st.integers(0, 90), st.integers(1, 9), st.integers(0, 5), st.integers(0, 5), st.integers(0, 12)
)
def test_agrees_with_tensorflows_reader(tf, tmp_path_factory, body, size, header, footer, hop):
    path = tmp_path_factory.mktemp("fixed") / "data"
    path.write_bytes(bytes(range(header + body + footer)))
    layout = {
        "record_bytes": size,
        "header_bytes": header,
        "footer_bytes": footer,
        "hop_bytes": hop,
    }
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        queue = tf.queue.FIFOQueue(2, [tf.string], shapes=())
        session.run(queue.enqueue([str(path)]))
        session.run(queue.close())
        try:
            keys, values = session.run(
                tf.compat.v1.FixedLengthRecordReader(**layout).read_up_to(queue, 999)
            )
        except tf.errors.OutOfRangeError:
            keys = values = []
    source = FixedLengthSource(
        path=path, **layout, partial_record="drop", key="key", split_bytes=20
    )
    assert read_table(source).to_pydict() == {
        "key": [key.decode() for key in keys],
        "record": list(values),
    }
    with resized(batch=7):
        stream = io.BytesIO(path.read_bytes())
        found = records.read_records(stream, records.Layout(**layout, drop_partial=True))
        assert [bytes(row) for matrix in found for row in matrix] == list(values)


def test_typed_fields_both_ways(read, tmp_path):
    fields = [
        {"name": "big", "type": "int16", "byte_order": "big"},
        {"name": "pair", "type": "float32[2]"},
        {"name": "flag", "type": "bool"},
        {"name": "raw", "type": "bytes", "length": 2},
        {"name": "word", "type": "string", "length": 4},
        {"name": "digits", "type": "int32", "length": 4, "text": True},
    ]
    content = struct.pack(">h", -2) + struct.pack("<2f", 1.5, 2) + b"\1\0 ab    42"
    table = read(content * 2, record_bytes=21, fields=fields)
    row = {"big": -2, "pair": [1.5, 2], "flag": True, "raw": b"\0 ", "word": "ab", "digits": 42}
    assert table.to_pylist() == [row, row]
    write_table(FixedLengthSink(path=tmp_path / "out", fields=fields), table, shards=2)
    assert [path.read_bytes() for path in (tmp_path / "out").glob("part-*")] == [content] * 2


@pytest.mark.parametrize(
    ("offset", "size", "consent"),
    [(0, 1, "allow_overlaps"), (2, 3, "allow_gaps"), (1, 3, "allow_gaps")],
)
def test_gaps_and_overlaps_must_be_declared(read, offset, size, consent):
    fields = [{"name": "a", "type": "uint8"}, {"name": "b", "type": "uint8", "offset": offset}]
    with pytest.raises(ConfigError, match=consent):
        read(bytes(range(size)), record_bytes=size, fields=fields)
    table = read(bytes(range(size)), record_bytes=size, fields=fields, **{consent: True})
    assert table.to_pylist() == [{"a": 0, "b": offset}]


def test_lines_as_people_save_them(read):
    fields = [
        {"name": "s", "type": "string", "length": 3},
        {"name": "n", "type": "int8", "length": 3},
    ]
    content = "\ufeffs    n\r\näö  +1\r\nb\r\n\r\nc  0x1\r\nd   -4".encode()
    options = {"lines": True, "skip_rows": 1, "fields": fields}
    with pytest.raises(DataError, match=r"line 5.*column 'n'"):
        read(content, **options)
    for size in range(1, len(content)):
        context = Recorder()
        table = read(content, context, split_bytes=size, **options)
        assert table.to_pydict() == {"s": ["äö", "b", "d"], "n": [1, None, -4]}
        assert [error.offset for error in context.rejects] == [content.index(b"c  0")]
    with pytest.raises(DataError, match="max_line_bytes"):
        read(b"x" * (3 << 20), lines=True, max_line_bytes=100)


@pytest.mark.parametrize(
    ("values", "field"),
    [
        (["toolong"], {"type": "string", "length": 3}),
        ([b"a"], {"type": "bytes", "length": 3}),
        ([300], {"type": "uint8"}),
        ([1, None], {"type": "int64"}),
    ],
)
def test_values_are_never_cut_to_fit(tmp_path, values, field):
    with pytest.raises(DataError, match="column 'x'"):
        sink = FixedLengthSink(path=tmp_path, fields=[{"name": "x", **field}])
        write_table(sink, pa.table({"x": values}))


def test_the_default_layout_needs_fixed_sizes(tmp_path):
    table = pa.table({"n": [1, 2], "v": pa.array([[1, 2], [3, 4]], pa.list_(pa.uint8(), 2))})
    write_table(FixedLengthSink(path=tmp_path), table)
    assert read_table(FixedLengthSource(path=tmp_path)) == table
    with pytest.raises(ConfigError, match="column 's'"):
        FixedLengthSink(path=tmp_path).check(pa.schema({"s": pa.string()}))


def test_cifar100_is_not_mistaken_for_cifar10(samples):
    labels = [{"name": name, "type": "uint8"} for name in ("coarse", "fine")]
    image, path = {"name": "image", "type": "uint8[3072]"}, samples / "fixed/cifar100_train.bin"
    table = read_table(FixedLengthSource(path=path, record_bytes=3074, fields=[*labels, image]))
    assert [sum(table[name].to_pylist()) for name in ("coarse", "fine")] == [62, 455]
    with pytest.raises(DataError, match="10 leftover bytes"):
        FixedLengthSource(path=path, record_bytes=3073, fields=[labels[0], image]).plan()


def test_samples(samples, expected):
    names = [name for name in expected if name.startswith("fixed/")]
    assert len(names) >= 9
    for name in names:
        facts, options = expected[name], expected[name]["read_with"]
        if facts["format"] == "fixed_length_binary":
            found = read_table(FixedLengthSource(path=samples / name, **options))[0].to_pylist()
            assert (len(found), sum(b"".join(found))) == (facts["records"], facts["byte_sum"])
            assert hashlib.sha256(b"".join(found)).hexdigest() == facts["payload_sha256"]
            continue
        fields = [
            {"name": f["name"], "offset": f["start"], "length": f["length"]}
            | {"type": "int64" if f["name"] in facts["sum"] else "string"}
            for f in options["fields"]
        ]
        skip = options["skip_lines"]
        table = read_table(
            FixedLengthSource(path=samples / name, lines=True, skip_rows=skip, fields=fields)
        )
        assert [list(map(str, row.values())) for row in table.to_pylist()] == facts["cells"]


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(("text", "trimmed"), [(" a", "a"), ("", None)])
def test_text_that_padding_would_change_needs_a_setting(tmp_path, lines, text, trimmed):
    options = {"fields": [{"name": "x", "type": "string", "length": 3}], "lines": lines}
    table = pa.table({"x": [text, None]})
    with pytest.raises(DataError, match="column 'x'.*`allow_trimming: true`"):
        write_table(FixedLengthSink(path=tmp_path, **options), table)
    write_table(FixedLengthSink(path=tmp_path, allow_trimming=True, **options), table)
    assert read_table(FixedLengthSource(path=tmp_path))["x"].to_pylist() == [trimmed, None]
