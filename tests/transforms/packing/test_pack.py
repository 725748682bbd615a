import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from tests.support.tiny_sizes import resized
from tests.support.workbench import Workbench, contents

BOTH = {"type": "pack", "columns": ["input_ids", "labels"], "add": ["seq_lengths", "position_ids"]}


def reader(job, lengths, group_rows=None):
    edges = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    ids = pa.ListArray.from_arrays(edges, np.arange(edges[-1], dtype=np.int32))
    pq.write_table(
        pa.table({"input_ids": ids, "labels": ids}), job.folder / "in.parquet", group_rows
    )
    return {"type": "read_parquet", "path": job.folder / "in.parquet", "split_bytes": 1}


def model(lengths, length, method, remainder, too_long, window):
    numbers, rows = itertools.count(), []
    for row in ([next(numbers) for _ in range(own)] for own in lengths):
        pieces = [row[start : start + length] for start in range(0, len(row), length)]
        # A piece's first token has no label, so one token alone has nothing to train on.
        trained = [piece for piece in pieces if len(piece) > 1]
        choices = {
            "drop": [],
            "truncate": trained[:1],
            "split": trained if method == "best_fit" else [row],
        }
        rows += choices[too_long] if len(row) > length else pieces
    packs = []
    if method == "concat":
        stream = [(number, id) for number, row in enumerate(rows) for id in row]
        for start in range(0, len(stream) - (length - 1) * (remainder == "drop"), length):
            members = itertools.groupby(stream[start : start + length], lambda pair: pair[0])
            packs.append([[id for _, id in member] for _, member in members])
        return packs
    starts = itertools.accumulate(map(len, rows), initial=0)
    for _, own in itertools.groupby(
        zip(starts, rows, strict=False), lambda pair: pair[0] // window
    ):
        bins = []
        for row in sorted((row for _, row in own), key=len, reverse=True):
            fitting = [one for one in bins if sum(map(len, one)) + len(row) <= length]
            best = max(reversed(fitting), key=lambda one: sum(map(len, one)), default=[])
            bins = [one for one in bins if one is not best] + [[*best, row]]
        packs += sorted(map(sorted, bins))
    return packs


@pytest.mark.slow
@settings(max_examples=60)
@given(
    lengths=st.lists(st.integers(0, 12), min_size=1, max_size=25),
    length=st.integers(1, 9),
    method=st.sampled_from(["concat", "best_fit"]),
    remainder=st.sampled_from(["drop", "keep"]),
    too_long=st.sampled_from(["truncate", "split", "drop"]),
    group_rows=st.integers(1, 9),
)
def test_packs_are_those_of_a_plain_model(
    tmp_path_factory, lengths, length, method, remainder, too_long, group_rows
):
    job, window = Workbench(tmp_path_factory.mktemp("pack")), 3 * length + 1
    step = BOTH | {"length": length, "method": method, "remainder": remainder, "too_long": too_long}
    with resized(packed_tokens=2 * length, pack_window_tokens=window, pack_window_packs=1):
        rows = job.table(reader(job, lengths, group_rows), step, write={"allow_empty": True})
    packs = model(lengths, length, method, remainder, too_long, window)
    assert rows.to_pylist() == [
        {
            "input_ids": [id for member in pack for id in member],
            "labels": [id for member in pack for id in [-100, *member[1:]]],
            "seq_lengths": list(map(len, pack)),
            "position_ids": [n for member in pack for n in range(len(member))],
        }
        for pack in packs
    ]
    counts, written = job.summary.steps[1], sum(len(member) for pack in packs for member in pack)
    assert counts["tokens_in"] == sum(lengths) == written + counts["tokens_dropped"]
    assert counts.get("tokens_out", 0) == written


@pytest.mark.slow
@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_chat_like_lengths_fill_packs_alike_however_they_are_read(job, method):
    lengths = np.random.default_rng(0).lognormal(5.8, 0.8, 12_000).clip(10, 2048).astype(int)
    step = {"type": "pack", "length": 2048, "method": method, "columns": "input_ids"}
    shuffle = {"type": "assign_shards", "num_shards": 2, "shuffle": True}
    results = []
    for group_rows, workers in ((None, 1), (700, 2)):
        out = job.through(
            reader(job, lengths, group_rows), step, shuffle, to="megatron", workers=workers
        )
        results.append(
            {name: own for name, own in contents(out).items() if name.startswith("part")}
        )
    assert results[0] == results[1]
    fill = lengths.sum() / (2048 * job.summary.outputs[0].rows)
    print(f"{method}: {fill:.2%} full")
    assert min(fill, 1) == pytest.approx(job.summary.steps[1]["fill"]) and fill >= 0.99


@pytest.mark.slow
def test_refusals_name_the_row(job):
    step = {"type": "pack", "length": 4, "method": "best_fit"}
    with pytest.raises(DataError, match="in.parquet, record 3, .*has 5 tokens.*`too_long`"):
        job.table(reader(job, [1, 2, 5], 2), step)
    with pytest.raises(DataError, match="record 2, column 'labels'.*as long as"):
        job.table(job.parquet(input_ids=[[1], [2]], labels=[[1], []]), BOTH | step)


def test_labels_travel_with_their_ids(job):
    step = {"type": "pack", "length": 3}
    packs = job.table(reader(job, [1, 2]), step).to_pylist()
    assert packs == [{"input_ids": [0, 1, 2], "labels": [-100, -100, 2]}]
    classes = job.parquet(input_ids=[[1, 2, 3]], labels=[7])
    assert job.table(classes, step).column_names == ["input_ids"]


@pytest.mark.parametrize("mask", ["attention_mask", "input_mask"])
def test_padding_is_not_packed(job, mask):
    step, ids = {"type": "pack", "length": 4}, pa.array([[5, 6, 0, 0], [0, 0, 7, 8]])
    padded = {"input_ids": ids.cast(pa.list_(pa.int32(), 4))}
    masked = job.parquet(**padded, **{mask: [[1, 1, 0, 0], [0, 0, 1, 1]]})
    assert job.table(masked, step).to_pylist() == [{"input_ids": [5, 6, 7, 8]}]
    with pytest.raises(ConfigError, match="no mask tells the padding"):
        job.table(job.parquet(**padded), step)
    kept = job.table(job.parquet(**padded), step | {"padding": "keep"})
    assert kept["input_ids"].to_pylist() == ids.to_pylist()
