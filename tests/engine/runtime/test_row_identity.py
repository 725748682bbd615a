"""A random choice about a row is the same on every branch, and differs from run to run's rows."""

import shutil

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import recordmill
from recordmill import transforms as t
from recordmill.io_connectors import CsvSource, ParquetSink
from tests.support.workbench import values

EVENS = {"type": "python", "function": "tests.engine.user_steps:evens"}
HALVES = {"train": 0.5, "eval": 0.5}
FILL = {"type": "fill_null", "columns": {"c*": "-"}}
COUNT = 40_000


@pytest.fixture
def wide(job):
    columns = {f"c{n}": ["ab" if row % 3 else None for row in range(COUNT)] for n in range(29)}
    return job.csv(id=range(COUNT), **columns)


@pytest.mark.slow
def test_branches_with_other_batch_sizes_agree_after_python_drops_rows(job, wide):
    job.run(
        wide,
        EVENS,
        {"type": "split", "fractions": HALVES},
        FILL | {"input": "split.train", "allow_leak": "parts_differ"},
        {"type": "assign_shards", "by": "file", "num_shards": 1},
        {"type": "write_parquet", "path": "train"},
        {"type": "write_parquet", "input": "split.eval", "path": "eval"},
    )
    assert sorted(values("train") + values("eval")) == list(range(0, COUNT, 2))


@pytest.mark.slow
def test_so_do_those_of_a_plain_beam_pipeline(job, wide):
    with beam.Pipeline(FnApiRunner()) as p:
        kept = p | t.Read(CsvSource(path=wide["path"])) | t.Python(function=EVENS["function"])
        parts = kept | t.Split(fractions=HALVES)
        filled = parts["train"] | t.FillNull(columns=FILL["columns"], allow_leak="parts_differ")
        filled | "train" >> t.Write(ParquetSink(path="train"))
        parts["eval"] | "eval" >> t.Write(ParquetSink(path="eval"))
    assert sorted(values("train") + values("eval")) == list(range(0, COUNT, 2))


@pytest.mark.slow
def test_a_later_step_does_not_move_a_sample(job, wide):
    steps = wide, EVENS, {"type": "sample", "fraction": 0.5}
    chosen = values(job.through(*steps))
    assert values(job.through(*steps, FILL)) == chosen
    assert values(job.through(*steps, {"type": "limit", "rows": 9000})) == chosen[:9000]


class TestIncremental:
    def run(self, **options):
        writes = [{"type": "write_parquet", "input": f"split.{p}", "path": p} for p in HALVES]
        steps = [{"type": "read_csv", "path": "in"}, {"type": "split", "fractions": HALVES}]
        return recordmill.run({"incremental": True, "steps": [*steps, *writes]}, **options)

    @pytest.mark.slow
    def test_one_row_files_go_to_both_parts_as_in_a_rebuild(self, job):
        for day in range(16):
            job.csv(f"in/{day:02}.csv", id=[day])
            self.run()
        grown = values("train"), values("eval")
        assert min(map(len, grown)) >= 4
        self.run(overwrite=True)
        assert (values("train"), values("eval")) == grown

    @pytest.mark.slow
    def test_an_output_that_catches_up_gets_the_rest_of_the_same_split(self, job):
        job.csv("in/a.csv", id=range(100))
        self.run()
        shutil.copytree("eval", "before")
        job.csv("in/b.csv", id=range(100, 200))
        self.run()
        shutil.rmtree("eval")
        shutil.move("before", "eval")
        job.csv("in/c.csv", id=range(200, 300))
        self.run()
        assert sorted(values("train") + values("eval")) == list(range(300))
