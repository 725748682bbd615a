import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import recordmill
from recordmill.io_connectors import CsvSource, ParquetSink, TFRecordSink
from recordmill.transforms import (
    AssignShards,
    AutoShard,
    Filter,
    FromBatches,
    FromRows,
    Read,
    Split,
    ToBatches,
    ToRows,
    Write,
)
from tests.support.workbench import contents, shard_values, values


@pytest.fixture
def source(job):
    return CsvSource(path=job.csv(id=range(-5, 100))["path"], split_bytes=100)


def shard_bytes(folder):
    return {name: data for name, data in contents(folder).items() if name.startswith("part-")}


@pytest.mark.slow
def test_a_plain_beam_pipeline_gives_the_bytes_of_the_config(job, source):
    with beam.Pipeline(FnApiRunner()) as p:
        rows = p | Read(source) | Filter(where="id > 0") | AssignShards(num_shards=3, shuffle=True)
        outputs = rows | Write(TFRecordSink(path="out"))
        assert_that(outputs | beam.Map(lambda output: output.rows), equal_to([99]))
    steps = [
        {"type": "read_csv", "path": "in.csv", "split_bytes": 100},
        {"type": "filter", "where": "id > 0"},
        {"type": "assign_shards", "num_shards": 3, "shuffle": True},
    ]
    assert shard_bytes("out") == shard_bytes(job.through(*steps, to="tfrecord"))
    assert not (job.folder / "out/_staging").exists()


@pytest.mark.slow
def test_rows_out_and_in_again(job, source):
    with recordmill.pipeline() as p:
        doubled = p | Read(source) | ToRows() | beam.Map(lambda row: {"id": 2 * row["id"]})
        (
            doubled
            | FromRows({"id": "int32"})
            | AssignShards(num_shards=2)
            | Write(ParquetSink(path="out"))
        )
    assert sorted(values("out")) == list(range(-10, 200, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "message"), [({"id": 1.5}, "do not fit"), ({"x": 1}, "column 'x'")]
)
def test_rows_that_do_not_fit(job, row, message):
    with pytest.raises(recordmill.DataError, match=message), recordmill.pipeline() as p:
        p | beam.Create([row]) | FromRows({"id": "int64"}) | Write(ParquetSink(path="out"))


@pytest.mark.slow
def test_no_batches_at_all(job, source):
    with recordmill.pipeline() as p:
        nothing = p | Read(source) | ToBatches() | beam.Filter(lambda batch: False)
        schema = pa.schema({"id": pa.int64()})
        nothing | FromBatches(schema) | Write(ParquetSink(path="out", allow_empty=True))
    assert shard_values("out") == [[]]


def test_two_writes_and_a_loose_end_all_run_on_dask(job, source, dask):
    touched = job.folder / "touched"
    with recordmill.pipeline(beam_options=dask.flags) as p:
        parts = p | Read(source) | Split(where={"low": "id < 0", "high": "otherwise"})
        parts["low"] | ToBatches() | beam.Map(lambda batch: touched.touch())
        for name, part in parts.items():
            part | name >> Write(ParquetSink(path=name))
    assert (values("low"), values("high")) == (list(range(-5, 0)), list(range(100)))
    assert touched.exists()


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "wanted"), [("file", [[3], [4]]), ("data", [[2], [4]])])
def test_auto_shard_moves_to_the_read(job, policy, wanted):
    job.csv("in/a.csv", id=[1, 2])
    job.csv("in/b.csv", id=[3, 4])
    with recordmill.pipeline() as p:
        rows = p | Read(CsvSource(path="in")) | Filter(where="id > 1") | AssignShards(num_shards=2)
        rows | AutoShard(num_workers=2, index=1, policy=policy) | Write(ParquetSink(path="out"))
    assert shard_values("out") == wanted


def test_options_are_checked_at_construction():
    with pytest.raises(recordmill.ConfigError, match="Did you mean 'num_shards'"):
        AssignShards(num_shard=3)


def test_a_pipeline_is_driven_as_a_config_is(job, source, monkeypatch):
    """It parses an inferred source once, and not at all once it is up to date."""
    read, split_reads = CsvSource.read, []
    monkeypatch.setattr(CsvSource, "survey", None)
    monkeypatch.setattr(CsvSource, "read", lambda *a: split_reads.append(a[1]) or read(*a))

    def reads_of_a_run(**settings):
        split_reads.clear()
        with recordmill.pipeline(**settings) as p:
            p | Read(source) | Filter(where="id > 0") | Write(ParquetSink(path="out"))
        return len(split_reads)

    splits = len(source.plan().splits)
    assert [reads_of_a_run(), reads_of_a_run(), reads_of_a_run(force=True)] == [splits, 0, splits]
    assert values("out") == list(range(1, 100))


def test_a_pipeline_starts_again_if_a_guessed_type_was_wrong(job):
    (job.folder / "in.csv").write_text("id\n" + "1234567\n" * 3_000_000 + "0.5\n")
    source = CsvSource(path="in.csv")
    assert source.plan().schema.types == [pa.int64()]
    with recordmill.pipeline() as p:
        p | Read(source) | Filter(where="id < 1") | Write(ParquetSink(path="out"))
    assert values("out") == [0.5]
