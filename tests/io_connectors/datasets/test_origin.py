"""`origin`: each row's file, and its line or record."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from recordmill import ConfigError, io_connectors, open_dataset
from recordmill.engine.logical.fingerprints import source_options
from recordmill.io_connectors.detect import open_source
from recordmill.io_connectors.in_process import settle
from tests.support.helpers import Recorder, read_table, write_table
from tests.support.workbench import shard_tables

IDS = list(range(1, 13))
TABLE = pa.table({"id": IDS})


def _ours(sink, table=TABLE, **options):
    def write(path):
        write_table(getattr(io_connectors, sink)(path=path.parent / "own", **options), table)
        (shard,) = (path.parent / "own").glob("part-*")
        shard.rename(path)

    return write


def _arrow(path):
    with pa.ipc.new_file(path, TABLE.schema) as writer:
        writer.write_table(TABLE, 2)


def _avro(path):
    import fastavro

    schema = {"type": "record", "name": "row", "fields": [{"name": "id", "type": "long"}]}
    with path.open("wb") as file:
        fastavro.writer(file, schema, TABLE.to_pylist(), sync_interval=2)


RECORDS = {
    "parquet": lambda path: pq.write_table(TABLE, path, row_group_size=5),
    "arrow": _arrow,
    "avro": _avro,
    "orc": lambda path: orc.write_table(TABLE, path),
    "excel": lambda path: TABLE.to_pandas().to_excel(path.open("wb"), index=False),
    "json": lambda path: path.write_text(json.dumps(TABLE.to_pylist())),
    "tfrecord": _ours("TFRecordSink"),
    "webdataset": _ours("WebDatasetSink"),
}


@pytest.mark.parametrize("format", RECORDS)
@pytest.mark.parametrize("budget", [0, 1])
def test_records_count_from_one_in_each_file(tmp_path, format, budget):
    paths = [tmp_path / name / "in.tar" for name in "ab"]
    for path in paths:
        path.parent.mkdir()
        RECORDS[format](path)
    for size in (None, 3000 if format == "webdataset" else 40):
        options = {"origin": True, "split_bytes": size, "max_bad_rows": budget}
        source = type(open_source(str(paths[0]), format)[1])(path=paths, **options)
        table = read_table(source)
        assert table["record"].to_pylist() == IDS * 2
        assert table["file"].to_pylist() == [str(path) for path in paths for _ in IDS]


LINES = {
    "csv": ('id,text\n2,a\n\n4,"b\nc"\nx,d\n7,e,stray\n8,f\n', [2, 4, 8]),
    "jsonl": ('{"id": 1}\n\n{"id": 3}\n{"id": "x"}\n{broken\n{"id": 6}', [1, 3, 6]),
}


@pytest.mark.parametrize("format", LINES)
def test_lines_pass_over_blank_and_bad_ones(tmp_path, format):
    content, wanted = LINES[format]
    (tmp_path / "in").write_text(content)
    for size in [*range(1, 20), None]:
        options = {"split_bytes": size, "schema": {"id": "int64"}, "max_bad_rows": 2}
        _, source = open_source(str(tmp_path / "in"), format, options | {"origin": True})
        table = read_table(source, Recorder())
        assert table["id"].to_pylist() == table["line"].to_pylist() == wanted


def test_a_bad_record_keeps_its_number(tmp_path):
    (tmp_path / "in").write_bytes(b"12x45x78")
    fields = [{"name": "id", "type": "int64", "length": 1, "text": True}]
    for size in (1, 3, None):
        options = {
            "fields": fields,
            "record_bytes": 1,
            "split_bytes": size,
            "max_bad_rows": 2,
            "origin": True,
        }
        table = read_table(
            open_source(str(tmp_path / "in"), "fixed_length", options)[1], Recorder()
        )
        assert table["id"].to_pylist() == table["record"].to_pylist() == [1, 2, 4, 5, 7, 8]


def test_rows_that_are_files(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
    table = read_table(open_source(str(tmp_path), "files", {"origin": "src"})[1])
    assert table["src_file"].to_pylist() == [str(tmp_path / name) for name in "abc"]
    assert table["src_record"].to_pylist() == [1, 1, 1]


@pytest.mark.parametrize("columns", [["line"], ["dt", "line"], ["id", "dt", "file", "line"]])
def test_in_a_job_with_partitions_and_few_columns(job, columns):
    for day in (1, 2):
        job.csv(f"in/dt={day}/a.csv", id=IDS)
    read = {"type": "read_csv", "path": str(job.folder / "in"), "split_bytes": 9, "origin": True}
    keep = {"type": "filter", "where": "dt = 2"} if "dt" in columns else None
    table = job.table(*filter(None, [read, keep, {"type": "select", "columns": columns}]))
    assert table.column_names == columns
    assert table["line"].to_pylist() == [id + 1 for id in IDS] * (1 if keep else 2)


@pytest.mark.slow
def test_workers_and_origin_move_no_row(job):
    (job.folder / "in").write_text("".join(f"{n}\n" for n in range(1, 301)))
    read = {"type": "read_text", "path": str(job.folder / "in"), "split_bytes": 100}
    half = {"type": "sample", "fraction": 0.5}
    wanted = job.table(read, half)["text"].to_pylist()
    for workers in (1, 2):
        table = pa.concat_tables(
            shard_tables(job.through(read | {"origin": True}, half, workers=workers))
        )
        assert table["text"].to_pylist() == list(map(str, table["line"].to_pylist())) == wanted


@pytest.mark.parametrize("format", ["jsonl", "parquet", "tfrecord", "arrow"])
def test_a_loader_gives_them(job, format):
    out = job.through(job.csv(id=IDS), to=format)
    row = open_dataset(out, origin=True)[4]
    assert row["id"] == row["line" if format == "jsonl" else "record"] == 5


def test_a_column_of_that_name_is_not_replaced(tmp_path):
    (tmp_path / "in.csv").write_text("file,id\na,1\n")
    with pytest.raises(ConfigError, match="column 'file' already. Choose a prefix"):
        settle(io_connectors.CsvSource(path=tmp_path / "in.csv", origin=True))


def test_without_it_a_fingerprint_does_not_name_it():
    assert source_options(io_connectors.CsvSource(path="/a")) == ["CsvSource", {"path": ["/a"]}]


def test_a_flag_from_the_command_line_is_no_prefix():
    given = ("true", "false", "src")
    assert [io_connectors.CsvSource(path="a", origin=one).origin for one in given] == [
        True,
        False,
        "src",
    ]
