"""What the planner decides, seen in `recordmill plan` and in the work that is done."""

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import recordmill
from recordmill import DataError
from recordmill import transforms as t
from recordmill.engine.runtime.partition_spec import SplitInput
from recordmill.engine.shuffle import buckets
from recordmill.io_connectors import CsvSink, CsvSource, ParquetSink, TFRecordSink
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.describe import describe
from tests.support.workbench import contents, manifest, shard_values, values

SHUFFLE = {"type": "assign_shards", "num_shards": 3, "shuffle": True}


def write(to, path, **options):
    return {"type": f"write_{to}", "path": path, **options}


def moves(*steps):
    lines = describe(load_config({"steps": list(steps)}))
    return [line.strip() for line in lines if line.startswith(("  exchange", "  spill", "  broad"))]


def ids_in(folder):
    batches = recordmill.open_dataset(folder).batches(10_000)
    return [n for batch in batches for n in batch["id"].tolist()]


@pytest.fixture
def reader(job):
    return job.csv(id=range(900), word=[f"w{n % 7}" for n in range(900)], split_bytes=2000)


@pytest.fixture
def scattered(monkeypatch):
    """How many rows each task has sent into an exchange."""
    counts, scatter = [], buckets._scatter

    def counting(*arguments):
        result = scatter(*arguments)
        counts.append(result.index.rows)
        return result

    # Beam pickles a function that it cannot import with a copy of all that it refers to.
    counting.__module__, counting.__qualname__ = buckets.__name__, "_scatter"
    monkeypatch.setattr(buckets, "_scatter", counting)
    return counts


@pytest.mark.slow
@pytest.mark.parametrize("second", ["tfrecord", "csv", "parquet"])
@pytest.mark.parametrize(
    "assign", [SHUFFLE, SHUFFLE | {"by": "key", "key": "word"}, SHUFFLE | {"by": "file"}]
)
def test_two_writes_below_one_assignment_shuffle_once(job, reader, scattered, assign, second):
    steps = reader, assign, write("tfrecord", "one"), write(second, "two")
    job.run(*steps)
    assert sum(scattered) == 900 and sum("exchange" in line for line in moves(*steps)) == 1
    assert ids_in("one") == ids_in("two") and sorted(ids_in("one")) == list(range(900))


@pytest.mark.slow
@pytest.mark.parametrize("pipeline", [recordmill.pipeline, lambda: beam.Pipeline(FnApiRunner())])
def test_so_do_two_writes_in_python(job, reader, scattered, pipeline):
    with pipeline() as p:
        rows = p | t.Read(CsvSource(path="in.csv")) | t.AssignShards(num_shards=3, shuffle=True)
        rows | "one" >> t.Write(TFRecordSink(path="one"))
        rows | "two" >> t.Write(CsvSink(path="two"))
    assert sum(scattered) == 900 and ids_in("one") == ids_in("two")


@pytest.mark.slow
def test_each_format_gets_shards_of_its_own_bytes_from_one_shuffle(job, reader, scattered):
    assign = {"type": "assign_shards", "bytes_per_shard": 4000, "shuffle": True}
    job.run(reader, assign, write("tfrecord", "one"), write("csv", "two"))
    assert sum(scattered) == 900 and ids_in("one") == ids_in("two")
    for folder in ("one", "two"):
        assert 3400 < manifest(folder)["shards"][0]["bytes"] < 4600


def test_the_plan_shows_exchanges_spills_and_broadcasts(job, reader):
    fit = {"type": "vocabulary", "columns": "word", "fit_on": "read_csv"}
    assert moves(reader, write("csv", "out")) == []
    assert moves(reader, SHUFFLE, write("csv", "out")) == [
        "exchange at random, encoded for write_csv"
    ]
    assert moves(reader, fit, {"type": "sort", "by": "word desc"}, write("csv", "out")) == [
        "spill",
        "exchange by hash of the key",
        "spill",
        "broadcast the result",
        "spill",
        "exchange by sampled ranges of word desc",
    ]


@pytest.mark.slow
def test_a_pipeline_in_python_parses_only_the_columns_that_it_needs(job, reader, monkeypatch):
    parsed, read = set(), SplitInput.read
    monkeypatch.setattr(
        SplitInput, "read", lambda o, k: parsed.update(o.schema.names) or read(o, k)
    )
    with recordmill.pipeline() as p:
        ids = p | t.Read(CsvSource(path="in.csv")) | t.Select(columns=["id"])
        ids | t.Write(ParquetSink(path="out"))
    assert parsed == {"id"} and shard_values("out") == [list(range(900))]


class TestBelowALimit:
    @pytest.fixture
    def many(self, job):
        return job.csv(id=range(300_000), split_bytes=100_000)

    LIMIT = (("type", "limit"), ("rows", 25))

    @pytest.mark.slow
    def test_a_check_sees_all_of_its_input(self, job, many):
        out = job.through(many, {"type": "check", "min_rows": 300_000}, dict(self.LIMIT))
        assert values(out) == list(range(25))
        assert (job.summary.rows_read, job.summary.rows_filtered) == (300_000, 299_975)

    @pytest.mark.slow
    @pytest.mark.parametrize(
        "check", [{"max_rows": 299_999}, {"columns": {"id": {"max": 299_998}}}]
    )
    def test_and_fails_on_rows_past_the_limit(self, job, many, check):
        with pytest.raises(DataError, match="step 'check' failed"):
            job.through(many, {"type": "check", **check}, dict(self.LIMIT))
        assert set(contents(job.folder)) == {"in.csv"}

    @pytest.mark.slow
    @pytest.mark.parametrize(
        "steps",
        [
            [{"type": "deduplicate"}],
            [{"type": "sort", "by": "id"}],
            [{"type": "split", "where": {"a": "id < 299000", "b": "otherwise"}}],
        ],
    )
    def test_the_counts_add_up(self, job, many, steps):
        source = {"input": "split.a"} if steps[0]["type"] == "split" else {}
        assert values(job.through(many, *steps, dict(self.LIMIT) | source)) == list(range(25))
        assert (job.summary.rows_read, job.summary.rows_filtered) == (300_000, 299_975)
