"""With no shuffle, every row comes once and all ranks take the same number of steps."""

import functools
import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordmill

WORLDS = st.sampled_from([1, 2, 3, 6])


@functools.cache
def dataset(rows, first=0):
    return recordmill.open_dataset(pa.table({"id": range(first, first + rows)}))


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(lists):
    return list(itertools.chain(*lists))


def steps_of(data, size, world, state=None, workers=1, **options):
    """The ids of each rank in each step."""
    ranks = []
    for rank in range(world):
        shares = []
        for worker in range(workers):
            place = {"rank": rank, "world_size": world, "worker": worker, "num_workers": workers}
            stream = data.stream(size, shuffle=False, **place, **options)
            if state:
                stream.load_state_dict(json.loads(json.dumps(state)))
            shares.append(ids(stream))
        ranks.append([step for step in flat(itertools.zip_longest(*shares)) if step is not None])
    return list(zip(*ranks, strict=True))


@given(st.integers(1, 40), st.sampled_from([6, 12]), WORLDS, WORLDS, st.data())
def test_a_stream_gives_every_row_in_order_and_resumes_anywhere(rows, size, before, after, data):
    options = {"epochs": 2, "shuffle_bytes": data.draw(st.sampled_from([1, 200, 1 << 20]))}
    steps = steps_of(dataset(rows), size, before, **options)
    assert flat(flat(steps)) == [*range(rows)] * 2 and len(steps) == 2 * -(-rows // size)
    if rows >= before and size >= 2 * before:
        assert all(flat(steps))
    stop, workers = data.draw(st.integers(0, len(steps))), data.draw(st.integers(1, 3))
    stream = dataset(rows).stream(size, shuffle=False, world_size=before, **options)
    rest = steps_of(dataset(rows), size, after, stream.state_after(stop), workers, **options)
    assert flat(flat(steps[:stop] + rest)) == [*range(rows)] * 2


def test_a_mixture_gives_all_rows_of_its_epoch():
    mixture = recordmill.mix_datasets({"a": dataset(75), "b": dataset(25, 75)})
    assert sorted(flat(flat(steps_of(mixture, 64, 2)))) == list(range(100))


@pytest.mark.parametrize("stop", [0, 1, 2, 3])
def test_a_state_goes_on_with_the_remainder_that_it_was_saved_with(stop):
    state = dataset(20).stream(6, shuffle=False, remainder="drop").state_after(stop)
    assert flat(flat(steps_of(dataset(20), 6, 2, state))) == list(range(6 * stop, 18))


@given(st.integers(1, 30), st.integers(1, 4), st.integers(2, 4), st.integers(1, 3), st.booleans())
def test_batches_give_ranks_equal_steps_and_resume(rows, size, world, workers, shuffle):
    options = {"world_size": world, "num_workers": workers, "shuffle": shuffle}
    ranks = [[] for _ in range(world)]
    for rank, worker in itertools.product(range(world), range(workers)):
        opening = functools.partial(
            dataset(rows).batches, size, rank=rank, worker=worker, **options
        )
        ranks[rank] += (whole := ids(opening()))
        for stop in range(max(len(whole) - 2, 0), len(whole) + 1):
            first, second = opening(), opening()
            given = ids(itertools.islice(first, stop))
            second.load_state_dict(first.state_dict())
            assert given + ids(second) == whole
    assert len(set(map(len, ranks))) == 1
    assert sorted(flat(flat(ranks))) == list(range(rows))
    assert all(flat(ranks)) or size == 1 or rows < world


@pytest.mark.parametrize(("given", "rest"), [(1, [[2], [3]]), (2, [[]])])
def test_a_state_that_knows_no_halved_batch_repeats_no_row(given, rest):
    batches = dataset(9).batches(2, world_size=2)
    state = batches.state_dict() | {"batches": given}
    del state["halves_last"]
    batches.load_state_dict(state)
    assert ids(batches) == rest


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
def test_nan_lies_under_the_mask_of_a_float(kind):
    columns = {
        "x": pa.array([1, None], kind),
        "pair": pa.array([[1, None], None], pa.list_(kind, 2)),
    }
    batch = next(recordmill.open_dataset(pa.table(columns)).stream(2, shuffle=False))
    for column in batch.values():
        assert column.mask.any() and np.array_equal(np.isnan(np.asarray(column)), column.mask)
