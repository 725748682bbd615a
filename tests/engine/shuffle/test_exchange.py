"""Sizes are measured, spills go when they are spent, and damage to them is noticed."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordmill import StorageError
from recordmill.engine.shuffle import ordering, ranges, spill
from recordmill.engine.shuffle.row_buffer import RowBuffer
from recordmill.io_connectors import ParquetSink
from tests.support.tiny_sizes import Limits
from tests.support.workbench import contents, values

SHUFFLE = {"type": "assign_shards", "num_shards": 2, "shuffle": True}


@pytest.mark.slow
def test_input_that_is_far_larger_than_its_file_is_sorted_in_small_cells(job, monkeypatch, resize):
    table = pa.table({"id": range(4000), "text": ["x" * 4000] * 4000})
    pq.write_table(table, "in.parquet", compression="zstd")
    reader = {"type": "read_parquet", "path": "in.parquet"}
    usual = contents(job.through(reader, SHUFFLE, to="tfrecord"))
    held = []
    resize(cell=1 << 20)
    monkeypatch.setattr(
        ordering, "RowBuffer", lambda parts: held.append(RowBuffer(parts)) or held[-1]
    )
    assert contents(job.through(reader, SHUFFLE, to="tfrecord")) == usual
    assert len(held) >= 16 and max(buffer.nbytes for buffer in held) < 2 << 20


@pytest.mark.slow
def test_only_the_last_spills_are_left_when_the_write_begins(job, monkeypatch):
    reader = job.csv(id=range(3000), user=[n % 50 for n in range(3000)], split_bytes=4000)
    written, left, write_spill, write = set(), [], spill.storage.create, ParquetSink.write

    def stages(paths):
        return {name.partition("-")[0] for name in map(os.path.basename, paths)}

    monkeypatch.setattr(
        spill.storage, "create", lambda path, **how: written.add(path) or write_spill(path, **how)
    )
    monkeypatch.setattr(
        ParquetSink,
        "write",
        lambda *a: left.extend(job.folder.glob("scratch/**/spill/*")) or write(*a),
    )
    steps = {"type": "deduplicate"}, {"type": "sort", "by": "user"}, SHUFFLE
    assert sorted(values(job.through(reader, *steps, staging="scratch"))) == list(range(3000))
    # The shuffle's pieces, and the lists of them.
    assert len(stages(left)) == 2
    assert len(stages(path for path in written if "/spill/" in path) - stages(left)) == 4


@pytest.mark.parametrize("steps", [[SHUFFLE], [{"type": "row_number"}]])
def test_a_footer_that_lost_an_entry_fails_the_run(job, monkeypatch, steps):
    load = spill.PieceList.load

    def losing(listed, task):
        pieces = load(listed, task).copy()
        pieces[:1] = np.zeros(1, spill.PIECE)
        return pieces

    monkeypatch.setattr(spill.PieceList, "load", losing)
    with Limits().applied(), pytest.raises(StorageError, match="damaged"):
        job.through(job.csv(id=range(2000)), *steps)
    assert set(contents(job.folder)) == {"in.csv"}


KEY = st.binary(min_size=1, max_size=4).map(lambda key: bytes(n % 3 * 127 for n in key))


@pytest.mark.slow
@given(st.lists(KEY), st.sets(KEY))
def test_the_range_of_a_key(keys, edges):
    arrays = (pa.array([b"skipped", *own], ranges.KEYS)[1:] for own in (keys, sorted(edges)))
    assert ranges.range_of(*arrays).tolist() == [sum(e <= key for e in edges) for key in keys]
