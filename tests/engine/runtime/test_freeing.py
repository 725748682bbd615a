"""A task's rows are freed when it ends, with no help from the collector of cycles."""

import gc

import pyarrow as pa
import pytest

from recordmill.engine.runtime.staging_area import StagingArea


@pytest.mark.parametrize("to", ["parquet", "tfrecord"])
def test_a_shuffles_tasks_leave_nothing_behind(job, monkeypatch, resize, to):
    reader = job.csv(text=(f"{n:0200}x" for n in range(20_000)))
    held, save = [], StagingArea.save_result

    def noting(*arguments):
        held.append(pa.total_allocated_bytes())
        save(*arguments)

    resize(partition=1)
    monkeypatch.setattr(StagingArea, "save_result", noting)
    gc.collect()
    gc.disable()
    try:
        shuffle = {"type": "assign_shards", "num_shards": 4, "shuffle": True}
        job.through(reader, shuffle, to=to, workers=1)
    finally:
        gc.enable()
    assert max(held[-4:]) - held[-4] < 1 << 20
