import gzip
import hashlib
import io
import zlib

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.formats.tfrecord import framing, splitting
from recordmill.io_connectors.formats.tfrecord.encoder import encode_examples
from recordmill.io_connectors.formats.tfrecord.framing import frame
from recordmill.io_connectors.formats.tfrecord.sink import TFRecordSink
from recordmill.io_connectors.formats.tfrecord.source import TFRecordSource
from recordmill.schema import describe_schema, is_list
from tests.support.contract import ConnectorContract
from tests.support.helpers import Recorder, read_table, write_table


class TestContract(ConnectorContract):
    @pytest.fixture(params=["none", "gzip"])
    def make_sink(self, tmp_path, request):
        return lambda **more: TFRecordSink(path=tmp_path, compression=request.param, **more)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: TFRecordSource(path=tmp_path, **options)


def framed(*payloads):
    return b"".join(frame(pa.array(payloads, pa.binary())).to_pylist())


def examples(**columns):
    return b"".join(encode_examples(pa.record_batch(columns)).to_pylist())


@pytest.fixture
def read(tmp_path):
    def read(content, context=None, **options):
        (tmp_path / "data").write_bytes(content)
        return read_table(TFRecordSource(path=tmp_path / "data", **options), context)

    return read


PAYLOADS = [b"record %03d" % number for number in range(10)]
TEN = framed(*PAYLOADS)
SIZE = len(TEN) // 10


def flipped(content, offset):
    return content[:offset] + bytes([content[offset] ^ 0x40]) + content[offset + 1 :]


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_tensorflow_reads_the_shards(tf, tmp_path, compression):
    table = pa.table({"n": [1, None, -3], "s": ["a", "", None], "v": [[0.5], [], None]})
    write_table(TFRecordSink(path=tmp_path, compression=compression), table, shards=2)
    files = sorted(map(str, tmp_path.glob("part-*")))
    (records,) = tf.data.TFRecordDataset(files, compression.upper().replace("NONE", "")).batch(9)
    spec = {
        "n": tf.io.FixedLenFeature([], tf.int64, 99),
        "s": tf.io.FixedLenFeature([], tf.string, "null"),
        "v": tf.io.RaggedFeature(tf.float32),
    }
    parsed = tf.io.parse_example(records, spec)
    assert parsed["n"].numpy().tolist() == [1, 99, -3]
    assert parsed["s"].numpy().tolist() == [b"a", b"", b"null"]
    assert parsed["v"].to_list() == [[0.5], [], []]


def test_sequence_examples_both_ways(tf, tmp_path):
    table = pa.table({"a": [1, 2], "feature_lists.a": [[[1, 2], [], None], []]})
    write_table(TFRecordSink(path=tmp_path), table)
    (shard,) = tmp_path.glob("part-*")
    assert read_table(TFRecordSource(path=tmp_path)) == table
    assert read_table(TFRecordSource(path=shard)) == table
    assert read_table(TFRecordSource(path=shard, record="example")) == table.select(["a"])
    first = next(iter(tf.data.TFRecordDataset(str(shard))))
    _, lists = tf.io.parse_single_sequence_example(
        first, None, {"a": tf.io.RaggedFeature(tf.int64)}
    )
    assert lists["a"].to_list() == [[1, 2], [], []]


def test_raw_records_both_ways(tmp_path):
    table = pa.table({"blob": PAYLOADS})
    write_table(TFRecordSink(path=tmp_path, record="raw"), table)
    assert next(tmp_path.glob("part-*")).read_bytes() == TEN
    assert read_table(TFRecordSource(path=tmp_path)) == table


def test_structs_become_dotted_names(tmp_path):
    table = pa.table({"user": [{"id": 1, "geo": {"city": "x"}}, None], "seen": [[{"id": 2}], None]})
    write_table(TFRecordSink(path=tmp_path), table)
    assert read_table(TFRecordSource(path=tmp_path)).to_pydict() == {
        "user.id": [1, None],
        "user.geo.city": ["x", None],
        "seen.id": [[2], None],
    }


@pytest.mark.parametrize(
    ("kind", "record"),
    [(pa.month_day_nano_interval(), None), (pa.list_(pa.list_(pa.int64())), "example")],
)
def test_types_that_do_not_fit_are_refused_by_column(tmp_path, kind, record):
    with pytest.raises(ConfigError, match="column 'x'"):
        TFRecordSink(path=tmp_path, record=record).check(pa.schema({"x": kind}))


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEN),
        zlib.compress(TEN),
        gzip.compress(TEN[:40]) + gzip.compress(TEN[40:]),
        b"".join(map(gzip.compress, [b"", TEN[:SIZE], b"", TEN[SIZE:]])),
        zlib.compress(TEN[:SIZE]) + zlib.compress(TEN[SIZE:]),
    ],
    ids=["gzip", "zlib", "members", "empty members", "two zlib streams"],
)
def test_compression_is_known_by_content(read, content):
    assert read(content, record="raw")["record"].to_pylist() == PAYLOADS


def test_a_length_that_looks_like_gzip(read):
    for size in (35_615, 559_903):
        assert framed(bytes(size)).startswith(b"\x1f\x8b")
        assert read(framed(bytes(size)), record="raw")["record"].to_pylist() == [bytes(size)]
    assert len(read(b"", compression="gzip")) == 0


DAMAGE = {
    "cut header": (TEN + TEN[:5], None, f"record 11, byte offset {len(TEN)}: the file ends"),
    "cut payload": (TEN[:-5], None, f"record 10, byte offset {9 * SIZE}: the file ends"),
    "payload": (flipped(TEN, 4 * SIZE + 13), None, f"record 5, byte offset {4 * SIZE}"),
    "length": (flipped(TEN, 4 * SIZE + 5), None, f"record 5, byte offset {4 * SIZE}"),
    "padding": (TEN + bytes(32), None, "record 11"),
    "no trailer": (gzip.compress(TEN)[:-8], None, "cut short"),
    "no zlib trailer": (zlib.compress(TEN)[:-4], None, "cut short"),
    "cut stream": (gzip.compress(TEN)[:60], None, "cut short"),
    "gzip checksum": (flipped(gzip.compress(TEN), -6), None, "damaged"),
    "junk": (gzip.compress(TEN) + b"junk", None, "damaged"),
    "zeros": (gzip.compress(TEN) + bytes(16), None, "damaged"),
    "gzip as zlib": (gzip.compress(TEN), "zlib", "looks like gzip"),
    "zlib as gzip": (zlib.compress(TEN), "gzip", "looks like zlib"),
    "gzip as plain": (gzip.compress(TEN), "none", "looks like gzip"),
    "plain as gzip": (TEN, "gzip", "looks like plain"),
    "text": (b"a,b,c\n1,2,3\n4,5,6\n", None, "not a TFRecord"),
}


@pytest.mark.parametrize("split_bytes", [None, 50])
@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_an_error(read, name, split_bytes):
    content, compression, message = DAMAGE[name]
    with pytest.raises(DataError, match=message) as caught:
        read(content, record="raw", compression=compression, split_bytes=split_bytes)
    assert caught.value.file.endswith("data")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_skipping_damage_ends_and_counts(read, pack):
    options = {"record": "raw", "max_bad_rows": 1, "split_bytes": 60}
    context = Recorder()
    kept = read(pack(DAMAGE["payload"][0]), context, **options)["record"].to_pylist()
    assert (kept, [error.record for error in context.rejects]) == (PAYLOADS[:4] + PAYLOADS[5:], [5])
    context = Recorder()
    kept = read(pack(DAMAGE["length"][0]), context, **options)["record"].to_pylist()
    assert (kept, [error.record for error in context.rejects]) == (PAYLOADS[:4] + PAYLOADS[5:], [5])
    assert f"{SIZE} damaged bytes" in context.warnings[0]


@pytest.mark.parametrize("block_bytes", [1, 30, 1000])
def test_reading_goes_on_after_each_damaged_stretch(resize, block_bytes):
    resize(batch=block_bytes)
    stream, context = io.BytesIO(TEN + bytes(99) + TEN + b"junk" * 9), Recorder()
    batches = framing.read_payloads(stream, context=context, block_bytes=block_bytes)
    assert [payload for batch in batches for payload in batch.to_pylist()] == PAYLOADS * 2
    assert [error.offset for error in context.rejects] == [len(TEN), 2 * len(TEN) + 99]


def test_limits(read):
    with pytest.raises(DataError, match="max_record_bytes"):
        read(TEN, record="raw", max_record_bytes=9)
    with pytest.raises(DataError, match="max_features"):
        read(examples(a=[1], b=[1], c=[1]), max_features=2)


def test_splitting_is_not_fooled_by_nested_records(read):
    payloads = [TEN, b"", TEN * 200, TEN[3:]] * 3
    for size in (1, 100, 1000, 60_000):
        assert read(framed(*payloads), record="raw", split_bytes=size)[0].to_pylist() == payloads


def test_the_index_gives_the_same_splits_without_a_walk(tmp_path, monkeypatch):
    write_table(TFRecordSink(path=tmp_path), pa.table({"n": range(500)}))
    walked = TFRecordSource(path=next(tmp_path.glob("part-*")), split_bytes=999).plan().splits
    monkeypatch.delattr(splitting, "_walked_ends")
    indexed = TFRecordSource(path=tmp_path, split_bytes=999).plan().splits
    assert len(indexed) > 10
    assert [(s.start, s.end, s.rows) for s in indexed] == [(s.start, s.end, s.rows) for s in walked]


def test_more_tiny_records_than_fit_a_batch(read):
    assert len(read(framed(*[b""] * 70_000), record="raw")) == 70_000


@pytest.mark.parametrize(
    ("late", "types"),
    [
        ({"rare": [1.5]}, {"n": "int64", "rare": "float32", "s": "string"}),
        ({"n": [[1, 2]]}, {"n": "list<int64>", "s": "string"}),
        ({"s": [b"\xff"]}, {"n": "int64", "s": "bytes"}),
        ({"q": [[[1]]]}, {"n": "int64", "q": "list<list<int64>>", "s": "string"}),
    ],
)
def test_inference_sees_the_last_record(read, late, types):
    table = read(examples(n=range(3000), s=["x" * 1000] * 3000) + examples(**late))
    assert (describe_schema(table.schema), len(table)) == (types, 3001)
    assert table[-1:].select(list(late)).to_pydict() == late


def test_features_without_a_list(tf, read):
    features = [{"int64_list": {"value": [7]}}, {"int64_list": {}}, {}]
    messages = [tf.train.Example(features={"feature": {"x": one, "y": {}}}) for one in features]
    table = read(framed(*(message.SerializeToString() for message in messages), b""))
    assert table.to_pydict() == {"x": [[7], [], None, None], "y": [None] * 4}
    assert describe_schema(table.schema) == {"x": "list<int64>", "y": "unknown"}


def test_mixed_kinds_name_the_record(read):
    content = examples(x=[1, 2]) + examples(x=["a"])
    with pytest.raises(DataError, match=r"record 3.*column 'x': the feature holds bytes"):
        read(content)
    assert read(content, Recorder(), schema={"x": "string"})["x"].to_pylist() == ["a"]


def test_declared_types_win(read):
    table = read(examples(ids=[[1, 2], None], other=[1, 2]), schema="ids:int:2")
    assert describe_schema(table.schema) == {"ids": "int64[2]", "other": "int64"}
    assert table["ids"].to_pylist() == [[1, 2], None]


def test_other_records_suggest_raw(read):
    with pytest.raises(DataError, match="record: raw"):
        read(TEN)


def test_samples(samples, expected):
    names = [name for name in expected if name.startswith("tfrecord/")]
    assert len(names) >= 9
    for name in names:
        facts = expected[name]
        payloads = read_table(TFRecordSource(path=samples / name, record="raw"))[0].to_pylist()
        assert (len(payloads), sum(map(len, payloads))) == (
            facts["records"],
            facts["payload_bytes"],
        )
        assert hashlib.sha256(b"".join(payloads)).hexdigest() == facts["payload_sha256"]
        if facts["format"] == "tfrecord_opaque":
            with pytest.raises(DataError, match="record: raw"):
                TFRecordSource(path=samples / name).plan()
            continue
        table = read_table(TFRecordSource(path=samples / name))
        features = facts.get("features") or facts["context"] | facts["feature_lists"]
        assert table.column_names == sorted(features)
        for column, known in features.items():
            values = table[column]
            assert values.null_count == len(table) - known["present"] + known["no_kind"]
            while is_list(values.type):
                values = pc.list_flatten(values)
            assert len(values) - values.null_count == known["values"]
            if "bytes_total" in known:
                assert pc.sum(pc.binary_length(values)).as_py() == known["bytes_total"]
            if "int_sum" in known:
                assert pc.sum(values).as_py() == known["int_sum"]
            if "float_sum" in known:
                assert pc.sum(values).as_py() == pytest.approx(known["float_sum"])
