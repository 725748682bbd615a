import datetime
import itertools
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from tests.support.events import CLOCKS, EPOCH, KEYS, SETTINGS, TABLES, grouped, reader
from tests.support.workbench import Workbench, shard_values, values


def ids_of(table, step, parts, limits, workers, read=values):
    with tempfile.TemporaryDirectory() as folder, limits.applied():
        job = Workbench(Path(folder))
        rows = reader(folder, "rows", table)
        out = job.through(rows, step, write={"allow_empty": True}, workers=workers)
        return [read(out / part) for part in parts]


@pytest.mark.slow
@settings(max_examples=12)
@given(
    table=TABLES, time=st.sampled_from(list(CLOCKS)), embargo=st.sampled_from([0, 2, 6]), **SETTINGS
)
def test_a_split_by_time_equals_the_model(table, time, embargo, limits, workers):
    starts = [CLOCKS[time](n)[0] for n in (8, 12)]
    starts = [EPOCH + start for start in starts] if time == "at" else starts
    step = {"type": "split", "time": time, "at": dict(zip(("eval", "test"), starts, strict=True))}
    step |= {"embargo": CLOCKS[time](embargo)[1]}
    found = ids_of(table, step, ("train", "eval", "test"), limits, workers)
    spans = range(-99, 8 - embargo), range(8, 12 - embargo), range(12, 99)
    assert found == [[row["id"] for row in table.to_pylist() if row["n"] in span] for span in spans]


def test_a_null_time_is_in_no_part(job):
    with pytest.raises(DataError, match="column 't'.*in a row, the time is null"):
        job.through(job.parquet(t=[1, None]), {"type": "split", "time": "t", "at": {"eval": 1}})


@pytest.mark.parametrize("way", [{}, {"key": "user"}, {"stratify": "user"}], ids=str)
def test_each_row_is_held_out_by_one_fold(job, way):
    rows = job.parquet(id=range(600), user=[n % 50 for n in range(600)])
    held_out = []
    for fold in range(3):
        out = job.through(rows, {"type": "split", "folds": 3, "fold": fold, **way})
        held_out.append(values(out / "eval"))
        assert sorted(values(out / "train") + held_out[-1]) == list(range(600))
    assert sorted(itertools.chain(*held_out)) == list(range(600))
    per_user = {n for ids in held_out for n in Counter(id % 50 for id in ids).values()}
    assert per_user == {"key": {12}, "stratify": {4}}[next(iter(way))] if way else len(per_user) > 2


@pytest.mark.slow
@settings(max_examples=12)
@given(table=TABLES, key=st.sampled_from([["user"], ["n", "name"]]), **SETTINGS)
def test_stratified_keys_stay_whole_and_each_class_is_exact(table, key, limits, workers):
    step = {
        "type": "split",
        "fractions": {"train": 0.7, "eval": 0.3},
        "key": key,
        "stratify": "kind",
    }
    train, held_out = ids_of(table, step, ("train", "eval"), limits, workers)
    assert sorted(train + held_out) == list(range(len(table))) and train == sorted(train)
    classes = defaultdict(list)
    for rows in grouped(table, key, lambda row: 0).values():
        (is_train,) = {row["id"] in train for row in rows}
        classes[frozenset(row["kind"] for row in rows)].append(is_train)
    assert all(abs(sum(keys) - 0.7 * len(keys)) < 1 for keys in classes.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "t"}, "needs `at`"),
        (
            {"time": "t", "at": {"a": "2026-02-01", "b": "2026-01-01"}},
            "later than the start of 'a'",
        ),
        ({"time": "t", "at": {"a": "March"}}, "should be a time such as"),
        ({"time": "t", "at": {"train": "2026-01-01"}}, "all that comes before"),
        ({"time": "t", "at": {"a": "2026-01-01"}, "embargo": 3}, "give a unit"),
        ({"time": "t", "at": {"a": "2026-01-01"}, "key": "t"}, "at most one of"),
        ({"folds": 5}, "give `fold`, from 0 to 4"),
        ({"folds": 5, "fold": 5}, "give `fold`, from 0 to 4"),
    ],
)
def test_bad_options_of_a_split(job, options, message):
    with pytest.raises(ConfigError, match=message):
        job.through(job.parquet(t=[datetime.date(2026, 1, 1)]), {"type": "split", **options})


@pytest.mark.slow
@settings(max_examples=12)
@given(
    table=TABLES, key=st.sampled_from(KEYS), shuffle=st.booleans(), by_key=st.booleans(), **SETTINGS
)
def test_groups_stay_whole_adjacent_and_in_order(table, key, shuffle, by_key, limits, workers):
    step = {"type": "assign_shards", "num_shards": 3, "keep_together": key, "shuffle": shuffle}
    step |= {"by": "key", "key": key[0]} if by_key else {}
    (shards,) = ids_of(table, step, [""], limits, workers, shard_values)
    rows = table.to_pylist()
    runs = (itertools.groupby(ids, lambda id: [rows[id][name] for name in key]) for ids in shards)
    wanted = [[row["id"] for row in own] for own in grouped(table, key, lambda row: 0).values()]
    assert sorted(list(ids) for shard in runs for _, ids in shard) == wanted


@pytest.mark.parametrize("to", ["parquet", "tfrecord"])
def test_the_seed_shuffles_whole_groups(job, to):
    rows = job.parquet(id=range(300), query=[n % 100 for n in range(300)])
    step = {"type": "assign_shards", "num_shards": 2, "keep_together": "query", "shuffle": True}
    orders = []
    for seed in (1, 2):
        out = job.through(rows, step | {"seed": seed}, to=to)
        queries = recordmill.open_dataset(out).to_arrow()["query"].to_pylist()
        assert queries[::3] == queries[1::3] == queries[2::3]
        orders.append(queries[::3])
    assert sorted(orders[0]) == sorted(orders[1]) and orders[0][:10] != orders[1][:10]


def test_the_weights_of_a_sample_stand_for_the_rows_that_are_gone(job):
    rows = job.parquet(label=[n % 10 == 0 for n in range(20_000)])
    step = {"type": "sample", "fraction": 0.25, "where": "not label"}
    table = job.table(rows, step | {"weight": "w"})
    assert set(zip(*table.to_pydict().values(), strict=True)) == {(True, 1), (False, 4)}
    assert sum(table["w"].to_pylist()) == pytest.approx(20_000, rel=0.03)
    assert job.table(rows, step)["label"] == table["label"]
    assert job.table(rows, step | {"weight": True}).schema.names == ["label", "weight"]
