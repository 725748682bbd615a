"""A job that rewrites its own input does so once, and keeps what belongs to the columns."""

import itertools
import shutil
from pathlib import Path

import deltalake
import pytest

import recordmill
from recordmill import OutputConflictError
from tests.pipelines.reruns.kills import killed_at
from tests.pipelines.reruns.outputs import BY_DAY, ids, read, reading, save, write

pytestmark = pytest.mark.slow
TIMES_TEN = {"type": "derive", "columns": {"id": "id * 10"}}
ERASE = {"type": "filter", "where": "id != 2"}
OVERWRITE = {"if_exists": "overwrite"}
by_day = pytest.mark.parametrize("out", BY_DAY.values(), ids=BY_DAY)


@by_day
def test_an_erased_row_goes_also_if_it_was_all_of_a_partition(job, out):
    save("a.csv", [1, 2], day=[1, 2])
    job.run(read("a.csv"), out)
    statuses = [job.run(reading(out), ERASE, out, overwrite=True).status for _ in range(2)]
    assert statuses == ["written", "up_to_date"] and ids() == [1]
    save("b.csv", [2, 3], day=[3, 4])
    job.run(read("b.csv"), out)
    job.run(reading(out), ERASE, out, overwrite=True)
    assert ids() == [1, 3]


@by_day
def test_rewriting_one_day_keeps_the_others(job, out):
    save("a.csv", [1, 2], day=[1, 2])
    job.run(read("a.csv"), out)
    one_day = {"type": "filter", "where": "day = 2"}
    steps = [reading(out), TIMES_TEN, one_day]
    with pytest.raises(OutputConflictError, match="day=1"):
        job.run(*steps, out, overwrite=True)
    for _ in range(2):
        job.run(*steps, out | {"unfilled_partitions": "keep"}, overwrite=True)
    assert ids() == [1, 20]


@by_day
def test_new_partitions_do_not_bring_the_old_ones_round_again(job, out):
    save("a.csv", [1], day=[1])
    save("b.csv", [2], day=[2])
    job.run(read("a.csv"), out)
    job.run(reading(out), TIMES_TEN, out, overwrite=True)
    job.run(read("b.csv"), out)
    with pytest.raises(OutputConflictError, match="already rewritten day=1 .*and not day=2"):
        job.run(reading(out), TIMES_TEN, out, overwrite=True)
    assert ids() == [2, 10]


@pytest.mark.parametrize(
    "data", [write(at="out/data") | OVERWRITE, write("delta", "out/data", mode="overwrite")]
)
@pytest.mark.parametrize("second", ["export", "in place"])
def test_a_kill_at_each_step_of_the_commit(job, data, second):
    save("a.csv", [1])
    other = write(at="out/other") | OVERWRITE
    job.run(read("a.csv"), data, other)
    shutil.copytree("out", "before")
    more = [other] if second == "export" else [reading(other), TIMES_TEN, other]
    steps = [reading(data), TIMES_TEN, data, *more]
    seen = set()
    for step in itertools.count():
        shutil.rmtree("out")
        shutil.copytree("before", "out")
        with killed_at(step, "out") as died:
            job.run(*steps)
        seen.add((*ids("out/data"), *ids("out/other")))
        job.run(*steps)
        assert ids("out/data") == ids("out/other") == [10]
        if not died:
            break
    assert len(seen) == 3


def test_neither_force_nor_a_lost_output_applies_it_twice(job):
    save("a.csv", [1])
    job.run(read("a.csv"), write())
    steps = reading(write()), TIMES_TEN, write() | OVERWRITE, write(at="export") | OVERWRITE
    job.run(*steps)
    with pytest.raises(OutputConflictError, match="already rewritten"):
        job.run(*steps, force=True)
    shutil.rmtree("export")
    with pytest.raises(OutputConflictError, match="already rewritten"):
        job.run(*steps)
    assert ids() == [10]
    job.run(*steps, discard="out")
    assert ids() == ids("export") == [100]


def test_a_part_of_a_dataset_does_not_replace_the_whole(job):
    save("a.csv", [1, 2])
    job.run(read("a.csv"), {"type": "assign_shards", "num_shards": 2}, write())
    first = str(min(Path("out").glob("part-*")))
    with pytest.raises(OutputConflictError, match="cannot make them all"):
        job.run({"type": "read_jsonl", "path": first}, write() | OVERWRITE)


class TestAttachments:
    def make(self, job, day, cities, **options):
        save(f"{day}.csv", [1, 2, 3], city=cities, day=[day] * 3)
        fit = {"type": "vocabulary", "columns": "city", "fit_on": "raw"}
        job.run(read(f"{day}.csv", name="raw"), fit, write(serve_from="raw", **options))

    def served(self, path):
        return recordmill.load_transform(path)({"id": 1, "city": "b", "day": 1})["city"]

    def test_they_stay_while_the_columns_do(self, job):
        self.make(job, 1, "aba")
        job.run(reading(write()), ERASE, write() | OVERWRITE)
        assert ids() == [1, 3] and self.served("out") == 2
        summary = job.run(reading(write()), TIMES_TEN, write() | OVERWRITE)
        assert "served steps" in summary.warnings[0] and not Path("out/_serving").exists()
        assert list(Path("out/_fitted").iterdir())

    def test_each_partition_keeps_its_own(self, job):
        self.make(job, 1, "aba", partition_by="day")
        self.make(job, 2, "bab", partition_by="day")
        steps = reading(write()), ERASE, BY_DAY["folder"] | OVERWRITE
        assert [job.run(*steps).status for _ in range(2)] == ["written", "up_to_date"]
        assert [self.served(f"out/day={day}") for day in (1, 2)] == [2, 1]


def test_an_incremental_dataset_grows_on_without_the_erased_rows(job):
    config = {"incremental": True, "steps": [read("logs"), write()]}
    save("logs/1.csv", [1, 2])
    recordmill.run(config)
    job.run(reading(write()), ERASE, write() | OVERWRITE)
    save("logs/2.csv", [3])
    recordmill.run(config)
    assert ids() == [1, 3]


@pytest.mark.parametrize("out", [write() | OVERWRITE, write("delta", mode="overwrite")])
def test_another_rewrite_in_between_does_not_make_it_forget(job, out):
    save("a.csv", [1, 2])
    job.run(read("a.csv"), out)
    job.run(reading(out), TIMES_TEN, out)
    job.run(reading(out), {"type": "assign_shards", "num_shards": 2}, out)
    with pytest.raises(OutputConflictError, match="already rewritten"):
        job.run(reading(out), TIMES_TEN, out)
    assert ids() == [10, 20]


def test_nor_does_compaction_or_a_move(job):
    save("a.csv", [1, 2])
    table, folder = write("delta", mode="overwrite"), write(at="here") | OVERWRITE
    for out in (table, folder):
        job.run(read("a.csv"), out)
        job.run(reading(out), TIMES_TEN, out)
    deltalake.DeltaTable("out").optimize.z_order(["id"])
    with pytest.raises(OutputConflictError, match="already rewritten"):
        job.run(reading(table), TIMES_TEN, table)
    Path("here").rename("there")
    moved = folder | {"path": "there"}
    assert job.run(reading(moved), TIMES_TEN, moved).status == "up_to_date"
    assert ids() == ids("there") == [10, 20]


def test_days_that_are_merged_in_are_merged_once(job):
    for day in (1, 2, 3):
        save(f"{day}.csv", [day])
    job.run(read("1.csv"), write())
    both = {"type": "concat", "input": ["read_jsonl", "read_csv"]}
    for day in (2, 3, 2, 3):
        job.run(reading(write()), read(f"{day}.csv"), both, write() | OVERWRITE)
    assert ids() == [1, 2, 3]


@by_day
def test_a_day_that_is_made_of_the_day_before(job, out):
    yesterday = reading(out) | ({"path": "out/day=1"} if "path" in out else {"partition": "day=1"})
    steps = yesterday, {"type": "derive", "columns": {"id": "id * 10", "day": "day + 1"}}, out
    for number in (1, 2):
        save("a.csv", [number], day=[1])
        job.run(read("a.csv"), out | {"unfilled_partitions": "keep"}, overwrite=True)
        statuses = [job.run(*steps, overwrite=True).status for _ in range(2)]
        assert statuses == ["written", "up_to_date"] and ids() == [number, 10 * number]


@by_day
def test_new_names_for_all_partitions_do_not_double_the_rows(job, out):
    save("a.csv", [1], day=[1])
    job.run(read("a.csv"), out)
    steps = reading(out), {"type": "derive", "columns": {"day": "day + 10"}}, out
    with pytest.raises(OutputConflictError, match="day=1"):
        job.run(*steps, overwrite=True)
    job.run(*steps, discard="day=1")
    assert ids() == [1]
