"""ORC, judged by pyorc."""

import datetime
import decimal
import io

import pyarrow as pa
import pyorc
import pytest

from recordmill import DataError, open_dataset
from recordmill.io_connectors import OrcSource
from tests.support.contract import SourceContract
from tests.support.helpers import read_table
from tests.support.workbench import command


def orc_file(path, schema, rows, **options):
    with open(path, "wb") as stream, pyorc.Writer(stream, schema, **options) as writer:
        writer.writerows(rows)
    return path


class TestOrc(SourceContract):
    def split_options(self):
        return [{"split_bytes": size} for size in (1, 200, 400, 10_000)]

    @pytest.fixture
    def stored(self):
        return pa.table({"id": range(30), "text": ["größe", None, ""] * 10})

    @pytest.fixture
    def make_source(self, tmp_path, stored):
        rows = zip(*stored.to_pydict().values(), strict=True)
        schema = "struct<id:bigint,text:string>"
        path = orc_file(
            tmp_path / "a",
            schema,
            rows,
            batch_size=4,
            stripe_size=1,
            compression=pyorc.CompressionKind.NONE,
        )
        return lambda **options: OrcSource(path=path, **options)

    def test_stripes_go_to_several_workers(self, make_source):
        assert len(make_source(split_bytes=1).plan().splits) == 8


@pytest.mark.parametrize("compression", ["NONE", "ZLIB", "SNAPPY", "ZSTD"])
def test_types_and_columns_after_nested_ones(tmp_path, compression):
    schema = (
        "struct<counts:map<string,array<int>>,user:struct<age:tinyint>,`a.b`:decimal(9,2),"
        "at:timestamp,day:date,raw:binary>"
    )
    at = datetime.datetime(1969, 1, 2, 3, 4, 5, 6, datetime.UTC)
    rows = [({"k": [1, None]}, (3,), decimal.Decimal("1.10"), at, at.date(), b"\xff"), (None,) * 6]
    path = orc_file(tmp_path / "a", schema, rows, compression=pyorc.CompressionKind[compression])
    wanted = list(pyorc.Reader(io.BytesIO(path.read_bytes()), struct_repr=pyorc.StructRepr.DICT))
    assert open_dataset(path).to_arrow().to_pylist(maps_as_pydicts="strict") == wanted
    for name in ("user", "a.b", "raw"):
        found = open_dataset(path, columns=[name]).to_arrow()
        assert found[name].to_pylist() == [row[name] for row in wanted]


def test_a_far_timestamp_is_refused_by_column(tmp_path):
    rows = [(1, datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC))]
    path = orc_file(tmp_path / "a", "struct<id:int,until:timestamp>", rows)
    with pytest.raises(DataError, match="column 'until'.*1678 to 2261"):
        open_dataset(path).to_arrow()
    assert open_dataset(path, columns=["id"]).to_arrow().to_pydict() == {"id": [1]}


def test_an_empty_file_has_its_columns_and_a_cut_one_fails(tmp_path):
    path = orc_file(tmp_path / "a", "struct<id:int>", [])
    assert open_dataset(path).to_arrow().to_pydict() == {"id": []}
    path.write_bytes(orc_file(path, "struct<id:int>", [(1,)]).read_bytes()[:-9])
    with pytest.raises(DataError, match="cut short or damaged"):
        open_dataset(path)


@pytest.mark.slow
def test_timestamps_need_no_time_zone_files_on_the_machine(tmp_path, monkeypatch):
    at = datetime.datetime(2024, 7, 1, tzinfo=datetime.UTC)
    path = orc_file(tmp_path / "a", "struct<at:timestamp>", [(at,)])
    monkeypatch.setenv("TZDIR", str(tmp_path / "none"))
    assert command("cat", path).stdout == '{"at":"2024-07-01T00:00:00Z"}\n'


@pytest.mark.parametrize("by_spark", [True, False])
def test_sparks_early_dates(tmp_path, by_spark):
    # The day that the Julian calendar calls 4 October.
    stored = [datetime.date(1582, 10, 14), datetime.date(2024, 1, 1)]
    with open(tmp_path / "a.orc", "wb") as file, pyorc.Writer(file, "struct<d:date>") as writer:
        if by_spark:
            writer.set_user_metadata(**{"org.apache.spark.version": b"3.5.7"})
        writer.writerows([(day,) for day in stored])
    days = read_table(OrcSource(path=tmp_path / "a.orc"))["d"].to_pylist()
    assert days == [datetime.date(1582, 10, 4 if by_spark else 14), stored[1]]
