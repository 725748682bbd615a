"""A local job that writes one shard in order spills nothing, and gives the same result."""

import pytest

from recordmill import DataError
from recordmill.engine.runtime.task import Task
from tests.support.tiny_sizes import Limits
from tests.support.workbench import contents

ONE = {"type": "assign_shards", "num_shards": 1}


@pytest.fixture(autouse=True)
def tiny_limits(resize):
    resize(streamed_shard=0)
    resize(read_ahead=1000)
    with Limits().applied():
        yield


def reader(job, **options):
    ids = ["bad" if n % 700 == 699 else str(n) for n in range(3000)]
    return job.csv(id=ids, split_bytes=3000) | {"schema": {"id": "int64"}} | options


@pytest.mark.slow
@pytest.mark.parametrize("to", ["tfrecord", "csv"])
def test_the_files_and_counts_are_those_of_a_run_that_spills(job, monkeypatch, to):
    steps = reader(job, max_bad_rows=9), {"type": "filter", "where": "id % 3 > 0"}, ONE
    writer = {"type": f"write_{to}", "path": "out", "if_exists": "overwrite"}
    spilled, files = job.run(*steps, writer, workers=1), contents("out")
    monkeypatch.delattr(Task, "new_spill")
    streamed = job.run(*steps, writer, workers=3, force=True)
    assert contents("out") == files and streamed.warnings == spilled.warnings
    counts = streamed.rows_read, streamed.rows_filtered, streamed.rows_rejected
    assert counts == (3000, spilled.rows_filtered, 4)


@pytest.mark.slow
def test_a_bad_row_gives_its_message_and_publishes_nothing(job):
    with pytest.raises(DataError, match=r"line \d+01.*'bad' is not a valid int64"):
        job.through(reader(job), ONE, to="tfrecord", workers=3)
    assert not (job.folder / "out0").exists()
