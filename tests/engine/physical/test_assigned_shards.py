"""Steps between `assign_shards` and a write, and steps below one job's share."""

import pytest

from recordmill import ConfigError
from tests.support.workbench import shard_values, values

SHARDS = {"type": "assign_shards", "num_shards": 4}
SHUFFLE = SHARDS | {"shuffle": True}
HISTORY = {"type": "history", "key": "user", "time": "id", "columns": {"n": "count(*)"}}
COUNTS = {"type": "group_by", "key": "user", "columns": {"id": "count(*)"}}
SORT = {"type": "sort", "by": "id"}
UNIQUE = {"type": "deduplicate", "key": "id"}


@pytest.fixture
def reader(job):
    return job.parquet(id=range(24), user=[n % 3 for n in range(24)]) | {"name": "rows"}


@pytest.mark.parametrize(
    "steps",
    [
        [SHUFFLE, HISTORY],
        [SHUFFLE, COUNTS],
        [SHUFFLE, SORT],
        [SHUFFLE, UNIQUE, HISTORY, SHARDS],
        [SHUFFLE, {"type": "join", "input": ["assign_shards", "rows"], "key": "id", "prefix": "r"}],
        [SHUFFLE | {"by": "round_robin"}, SORT, SHARDS],
    ],
)
def test_a_step_that_undoes_a_shuffle_is_refused(job, reader, steps):
    with pytest.raises(ConfigError, match="undoes the shuffle.*Put assign_shards after"):
        job.through(reader, *steps)


@pytest.mark.parametrize(
    "steps",
    [
        [SHARDS | {"by": "key", "key": "user"}, UNIQUE],
        [SHARDS, {"type": "concat", "input": ["rows", "assign_shards"]}],
    ],
)
def test_shards_that_cannot_be_cut_again_are_refused(job, reader, steps):
    with pytest.raises(ConfigError, match="undoes the shards of 'assign_shards'"):
        job.through(reader, *steps)


@pytest.mark.parametrize("step", [UNIQUE, {"type": "row_number"}, {"type": "limit", "rows": 24}])
def test_a_step_that_keeps_the_order_keeps_the_shards(job, reader, step):
    wanted = shard_values(job.through(reader, SHUFFLE))
    assert shard_values(job.through(reader, SHUFFLE, step)) == wanted
    assert not job.summary.warnings


def test_a_shuffle_may_choose_rows_or_be_made_again(job, reader):
    chosen = values(job.through(reader, SHUFFLE, {"type": "limit", "rows": 8}, SORT))
    assert chosen == sorted(values(job.through(reader, SHUFFLE))[:8])
    assert len(shard_values(job.through(reader, SHUFFLE, HISTORY, SHUFFLE))) == 4


def test_a_summary_may_branch_off_shuffled_rows(job, reader):
    write = {"type": "write_parquet", "path": str(job.folder / "train")}
    out = job.through(reader, SHUFFLE, write, COUNTS | {"input": "assign_shards"})
    assert values(out) == [8, 8, 8]


@pytest.mark.parametrize(
    "step",
    [
        {"type": "vocabulary", "columns": "id", "fit_on": "auto_shard"},
        {"type": "check", "unique": "id"},
    ],
)
def test_ids_and_uniqueness_need_more_than_one_share(job, reader, step):
    with pytest.raises(ConfigError, match="Put auto_shard after this step"):
        job.through(reader, {"type": "auto_shard", "num_workers": 2, "index": 0}, step)


@pytest.mark.parametrize("step", [{"type": "deduplicate"}, {"type": "deduplicate_near"}])
def test_copies_are_never_looked_for_in_one_share(job, step):
    reader, share = job.parquet(text=["a page"] * 2), {"type": "auto_shard", "num_workers": 2}
    with pytest.raises(ConfigError, match="Put auto_shard after this step"):
        job.through(reader, share | {"index": 0}, step)
    assert values(job.through(reader, step, share | {"index": 0}), "text") == ["a page"]
