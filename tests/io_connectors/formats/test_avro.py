"""Avro, judged by Polars and by fastavro's own reader of whole files."""

import datetime
import decimal
import io

import fastavro
import polars as pl
import pyarrow as pa
import pytest

from recordmill import DataError, open_dataset
from recordmill.io_connectors import AvroSource
from tests.support.contract import SourceContract
from tests.support.helpers import read_table


def record(name="row", /, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def avro_file(path, schema, rows, **options):
    with open(path, "wb") as stream:
        fastavro.writer(stream, schema, rows, **options)
    return path


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz"])
class TestAvro(SourceContract):
    def split_options(self):
        return [{"split_bytes": size} for size in (1, 15, 16, 17, 64, 1000)]

    @pytest.fixture
    def stored(self):
        return pa.table({"id": range(30), "text": ["größe", None, ""] * 10})

    @pytest.fixture
    def make_source(self, tmp_path, stored, codec):
        schema, rows = record(id="long", text=["null", "string"]), stored.to_pylist()
        path = avro_file(tmp_path / "a", schema, rows, codec=codec, sync_interval=25)
        return lambda **options: AvroSource(path=path, **options)

    def test_blocks_go_to_several_workers(self, make_source):
        assert len(make_source(split_bytes=64).plan().splits) > 3


@pytest.mark.parametrize("compression", ["uncompressed", "snappy", "deflate"])
def test_polars_files(tmp_path, compression):
    frame = pl.DataFrame(
        {
            "id": range(333),
            "tags": [["x", None], [], None] * 111,
            "user": [{"score": 0.1, "raw": b"\xff"}] * 333,
            "day": [datetime.date(2024, 2, 29), None, datetime.date(1, 1, 1)] * 111,
            "price": [decimal.Decimal("-1.10")] * 333,
        }
    )
    frame.write_avro(tmp_path / "a", compression)
    found = open_dataset(tmp_path / "a").to_arrow()
    assert found.to_pylist() == pl.read_avro(tmp_path / "a").to_dicts() == frame.to_dicts()


def test_named_and_logical_types(tmp_path):
    schema = record(
        "shop.order",
        at={"type": "long", "logicalType": "timestamp-millis"},
        size={"type": "enum", "name": "size", "symbols": ["S", "L"]},
        home=record("place", code={"type": "fixed", "name": "code", "size": 2}),
        work=["null", "shop.place"],
        counts={"type": "map", "values": ["int", "long"]},
    )
    at = datetime.datetime(2024, 1, 2, 3, 4, 5, 6000, datetime.UTC)
    row = {"at": at, "size": "L", "home": {"code": b"ab"}, "work": None, "counts": {"a": 2**40}}
    path = avro_file(tmp_path / "a", schema, [row, row | {"work": {"code": b"cd"}}])
    found = read_table(AvroSource(path=path)).to_pylist(maps_as_pydicts="strict")
    assert found == list(fastavro.reader(io.BytesIO(path.read_bytes())))


def test_a_union_of_unlike_types_keeps_each_value_as_it_is(tmp_path):
    rows = [{"x": value} for value in (2**60 + 1, "3", None)]
    path = avro_file(tmp_path / "a", record(x=["null", "long", "string"]), rows)
    assert read_table(AvroSource(path=path))["x"].to_pylist() == [
        {"long": 2**60 + 1, "string": None},
        {"long": None, "string": "3"},
        None,
    ]


def test_files_of_an_evolving_schema_line_up(tmp_path):
    avro_file(tmp_path / "a", record(id="int"), [{"id": 1}])
    avro_file(tmp_path / "b", record(new="string", id="long"), [{"new": "x", "id": 2}])
    with pytest.warns(UserWarning, match="'new' is missing from some files"):
        data = open_dataset(tmp_path, columns=["new"])
    assert data.to_arrow().to_pydict() == {"new": [None, "x"]}


def test_every_cut_inside_a_block_fails(tmp_path):
    top = avro_file(tmp_path / "a", record(id="long"), []).stat().st_size
    whole = avro_file(tmp_path / "a", record(id="long"), [{"id": 300}] * 5).read_bytes()
    for size in set(range(1, len(whole))) - {top}:
        (tmp_path / "a").write_bytes(whole[:size])
        with pytest.raises(DataError):
            read_table(AvroSource(path=tmp_path / "a"))


@pytest.mark.parametrize(
    ("start", "message"),
    [(b"\x08\x0a", "byte offset .* holds more than its rows"), (b"\x02\xfe\xff\xff\x7f\x7f", None)],
)
def test_a_block_that_misstates_its_size_fails(tmp_path, start, message):
    path = avro_file(tmp_path / "a", record(id="long"), [{"id": 1}] * 5, sync_marker=b"s" * 16)
    path.write_bytes(path.read_bytes().replace(b"s\x0a\x0a", b"s" + start))
    with pytest.raises(DataError, match=message):
        read_table(AvroSource(path=path))


def test_limits(tmp_path):
    deep = "int"
    for _ in range(40):
        deep = {"type": "array", "items": deep}
    with pytest.raises(DataError, match="more than 32 levels"):
        open_dataset(avro_file(tmp_path / "deep", record(x=deep), []))
    with pytest.raises(DataError, match="column 'next'.*holds itself"):
        open_dataset(avro_file(tmp_path / "endless", record(next=["null", "row"]), []))
    path = avro_file(tmp_path / "large", record(id="long"), [])
    path.write_bytes(path.read_bytes() + b"\x02\x80\x80\x80\x80\x08")
    with pytest.raises(DataError, match="more than 256 MiB"):
        open_dataset(path)


def test_named_branches_with_equal_fields_stay_apart(tmp_path):
    branches = [
        record("Click", item="long"),
        record("Purchase", item="long") | {"namespace": "a"},
        record("Purchase", item="long") | {"namespace": "b"},
        record("Left"),
    ]
    values = [(name, {"item": 1}) for name in ("Click", "a.Purchase", "b.Purchase")]
    rows = [{"event": value} for value in [*values, ("Left", {}), None]]
    path = avro_file(tmp_path / "a", record(event=["null", *branches]), rows)
    events = read_table(AvroSource(path=path))["event"].to_pylist()
    assert [event and {k: v for k, v in event.items() if v} for event in events] == [
        *({name: {"item": 1}} for name in ("Click", "a_Purchase", "b_Purchase")),
        {"Left": True},
        None,
    ]


@pytest.mark.parametrize("old_name", ["0", "2"])
def test_defaults_and_aliases_hold_as_in_schema_resolution(tmp_path, old_name):
    old = record(uid="int", lines={"type": "array", "items": record("line", n="long")})
    line = record("line")
    line["fields"] = [
        {"name": "count", "type": "long", "aliases": ["n"]},
        {"name": "unit", "type": "string", "default": "kg"},
    ]
    new = record()
    new["fields"] = [
        {"name": "user", "type": "long", "aliases": ["uid"]},
        {"name": "items", "type": {"type": "array", "items": line}, "aliases": ["lines"]},
        {"name": "weight", "type": "double", "default": 1},
        {"name": "note", "type": ["null", "string"], "default": None},
        {"name": "tags", "type": {"type": "map", "values": "int"}, "default": {"a": 1}},
        {"name": "place", "type": record("place", x=["long", "null"]), "default": {"x": 3}},
    ]
    avro_file(tmp_path / old_name, old, [{"uid": 1, "lines": [{"n": 5}]}] * 40)
    avro_file(tmp_path / "1", new, [{"user": 2, "items": [], "weight": 2.0}])
    wanted = [
        row
        for path in sorted(tmp_path.iterdir())
        for row in fastavro.reader(io.BytesIO(path.read_bytes()), new)
    ]
    source = AvroSource(path=tmp_path)
    assert read_table(source).to_pylist(maps_as_pydicts="strict") == wanted
    assert not source.plan().warnings


def test_defaults_that_json_cannot_spell_directly(tmp_path):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
    day = {"type": "int", "logicalType": "date"}
    defaults = {"raw": ("bytes", "\xff"), "price": (price, "\xff"), "day": (day, 1)}
    defaults["either"] = ["string", "long"], "a"
    new = record(id="long")
    new["fields"] += [{"name": n, "type": t, "default": d} for n, (t, d) in defaults.items()]
    avro_file(tmp_path / "a", record(id="long"), [{"id": 1}])
    avro_file(tmp_path / "b", new, [])
    assert read_table(AvroSource(path=tmp_path)).to_pylist() == [
        {
            "id": 1,
            "raw": b"\xff",
            "price": decimal.Decimal("-0.01"),
            "day": datetime.date(1970, 1, 2),
            "either": {"string": "a", "long": None},
        }
    ]
