"""What a run may replace, in folders and in tables."""

import json
import os
from pathlib import Path

import deltalake
import pytest

import recordmill
from recordmill import OutputConflictError
from recordmill.cli.main import exit_code
from recordmill.io_connectors import CsvSource, JsonlSink
from recordmill.transforms import Read, Write
from tests.pipelines.reruns.outputs import BY_DAY, ids, read, save, write
from tests.support.workbench import contents, manifest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("job")]
by_day = pytest.mark.parametrize("out", BY_DAY.values(), ids=BY_DAY)


def run(*steps, incremental=False, **flags):
    return recordmill.run({"incremental": incremental, "steps": list(steps)}, **flags)


def without(condition):
    return {"type": "filter", "where": f"not ({condition})"}


@by_day
def test_a_partition_that_a_rebuild_no_longer_fills_goes(out):
    save("a.csv", [1, 2], day=[1, 2])
    run(read("a.csv"), without("id = 0"), out)
    summary = run(read("a.csv"), without("id = 1"), out, overwrite=True)
    assert ids() == [2] and "day=1 (1 row)" in summary.warnings[0]


@by_day
def test_a_filter_on_the_partitions_may_mean_either(out):
    save("a.csv", [1, 2, 3], day=[1, 2, 3])
    run(read("a.csv"), out)
    with pytest.raises(OutputConflictError, match="day=1.*unfilled_partitions.*--discard day=1"):
        run(read("a.csv"), without("day = 1"), out, overwrite=True)
    run(read("a.csv"), without("day = 1"), out | {"unfilled_partitions": "keep"}, overwrite=True)
    assert ids() == [1, 2, 3]
    run(read("a.csv"), without("day < 3"), out, overwrite=True, discard="day=2")
    assert ids() == [1, 3]


@by_day
def test_so_may_a_filter_on_what_the_partitions_are_derived_from(out):
    save("a.csv", [10, 20])
    day = {"type": "derive", "columns": {"day": "id // 10"}}
    run(read("a.csv"), day, out)
    with pytest.raises(OutputConflictError, match="day=1"):
        run(read("a.csv"), without("id < 20"), day, out, overwrite=True)


@by_day
def test_so_may_an_input_that_has_changed(out):
    save("export.csv", [1, 2], day=[1, 2])
    run(read("export.csv"), out)
    save("export.csv", [20, 30], day=[2, 3])
    with pytest.raises(OutputConflictError, match="day=1"):
        run(read("export.csv"), out, overwrite=True)
    run(read("export.csv"), out | {"unfilled_partitions": "discard"}, overwrite=True)
    assert ids() == [20, 30]


@by_day
def test_the_days_of_deleted_inputs_stay(out):
    for day in (1, 2, 3, 4):
        save(f"logs/{day}.csv", [day], day=[day])
        Path(f"logs/{day - 2}.csv").unlink(missing_ok=True)
        run(read("logs"), out, overwrite=True)
    assert ids() == [1, 2, 3, 4]


@by_day
def test_a_backfill_out_of_one_file_keeps_each_day(out):
    save("a.csv", [1, 2, 3], day=[1, 2, 3])
    steps = [read("a.csv"), {"type": "filter", "where": "day = ${day}"}, out]
    Path("job.yaml").write_text(json.dumps({"params": {"day": None}, "steps": steps}))
    assert exit_code(["run", "job.yaml", "--debug", "--overwrite", "--each", "day=1..3"]) == 0
    assert ids() == [1, 2, 3]


@by_day
def test_an_edit_that_renames_every_partition_does_not_double_the_rows(out):
    save("a.csv", [1, 2], day=[1, 2])

    def edited(offset, **flags):
        steps = [read("*.csv"), {"type": "derive", "columns": {"day": f"day + {offset}"}}, out]
        Path("job.yaml").write_text(json.dumps({"steps": steps}))
        recordmill.run("job.yaml", **flags)

    edited(0)
    save("b.csv", [3], day=[3])
    with pytest.raises(OutputConflictError, match="day=1, day=2"):
        edited(10)
    save("a.csv", [1, 2], day=[1, 2])
    with pytest.raises(OutputConflictError, match="day=1, day=2"):
        edited(10, overwrite=True)
    edited(10, discard="out")
    assert ids() == [1, 2, 3]


@by_day
def test_a_few_late_rows_do_not_replace_their_day(out):
    save("1.csv", [1, 2, 3], day=[1, 1, 1])
    save("2.csv", [4, 5, 6], day=[1, 2, 2])
    run(read("1.csv"), out)
    with pytest.raises(OutputConflictError, match=r"1 row\(s\) for day=1.*the 3 .*1.csv"):
        run(read("2.csv"), out, overwrite=True)
    run(read(["1.csv", "2.csv"]), out, overwrite=True)
    assert ids() == [1, 2, 3, 4, 5, 6]


@by_day
def test_nor_when_the_day_that_has_them_is_sent_again(out):
    for day, days in [(1, [1, 1, 1]), (2, [2, 2])]:
        save(f"{day}.csv", range(10 * day, 10 * day + len(days)), day=days)
        run(read(f"{day}.csv"), out)
    save("2.csv", [19, 20, 21], day=[1, 2, 2])
    with pytest.raises(OutputConflictError, match="for day=1"):
        run(read("2.csv"), out, overwrite=True)


def test_nor_when_several_commits_have_filled_the_day():
    for number in (1, 2):
        save(f"{number}.csv", [number, number + 10], day=[1, 1])
        run(read(f"{number}.csv"), write("delta", partition_by="day"))
    save("3.csv", [3, 4], day=[1, 2])
    with pytest.raises(OutputConflictError, match="for day=1"):
        run(read("3.csv"), BY_DAY["delta"])


@by_day
def test_an_expired_input_does_not_cut_the_partition_that_it_shares(out):
    save("logs/1.csv", [1], day=[1])
    save("logs/2.csv", [2, 3, 4], day=[1, 1, 2])
    run(read("logs"), out)
    os.remove("logs/1.csv")
    with pytest.raises(OutputConflictError, match=r"2 row\(s\) for day=1.*logs/1.csv"):
        run(read("logs"), out, overwrite=True)
    run(read("logs"), out | {"unfilled_partitions": "discard"}, overwrite=True)
    assert ids() == [2, 3, 4]


def test_a_window_in_time_removes_no_partition_unasked():
    save("a.csv", [1, 2], day=[1, 2], ts=["2026-03-01", "2026-03-02"])
    run(read("a.csv"), BY_DAY["folder"])
    with pytest.raises(OutputConflictError, match="day=1"):
        run(read("a.csv"), without("ts < '2026-03-02'"), BY_DAY["folder"], overwrite=True)


def test_a_compacted_partition_is_not_forgotten():
    save("a.csv", [1, 2], day=[1, 2])
    run(read("a.csv"), BY_DAY["delta"])
    deltalake.DeltaTable("out").optimize.z_order(["id"])
    with pytest.raises(OutputConflictError, match="day=1"):
        run(read("a.csv"), without("id = 1"), BY_DAY["delta"])


@by_day
def test_a_partition_that_is_named_goes_whoever_wrote_it(out):
    for day in (1, 2, 3):
        save(f"{day}.csv", [day], day=[day])
        run(read(f"{day}.csv"), out, discard=["day=1", "out/day=9"] if day == 3 else [])
    assert ids() == [2, 3]


def test_a_write_that_forgets_partition_by_does_not_wipe_the_days():
    for day in (1, 2):
        save(f"{day}.csv", [day], day=[day])
        run(read(f"{day}.csv"), BY_DAY["folder"])
    with pytest.raises(OutputConflictError, match="day=1 have rows from .*1.csv"):
        run(read("2.csv"), write(), overwrite=True)
    run(read("*.csv"), write(), overwrite=True)
    assert ids() == [1, 2] and "partition_by" not in manifest("out")


class TestIncremental:
    def days(self, *days, out, **flags):
        for day in days:
            save(f"logs/{day}.csv", [day], day=[day])
        return run(read("logs"), out, incremental=True, **flags)

    @pytest.mark.parametrize("flag", ["force", "overwrite"])
    def test_no_flag_drops_rows_whose_input_is_gone(self, flag):
        self.days(1, out=write())
        self.days(2, out=write())
        os.remove("logs/1.csv")
        with pytest.raises(OutputConflictError, match="all 2 row.*logs/1.csv.*--discard"):
            self.days(out=write(), **{flag: True})
        assert ids() == [1, 2]
        self.days(out=write(), **{flag: True}, discard="out")
        assert ids() == [2]

    def test_a_mended_day_leaves_the_others_and_the_dataset_grows_on(self):
        out = BY_DAY["folder"]
        self.days(1, 2, 3, out=out)
        save("fix.csv", [20], day=[2])
        with pytest.raises(OutputConflictError, match="incremental"):
            run(read("fix.csv"), out)
        run(read("fix.csv"), out, overwrite=True)
        assert self.days(out=out).status == "up_to_date" and ids() == [1, 3, 20]
        assert self.days(4, out=out).rows_read == 1 and ids() == [1, 3, 4, 20]
        with pytest.raises(OutputConflictError, match="day=2.*fix.csv"):
            self.days(out=out, force=True)

    def test_a_file_that_another_job_has_loaded_is_not_added_again(self):
        self.days(1, out=BY_DAY["folder"])
        save("logs/2.csv", [2], day=[2])
        run(read("logs/2.csv"), BY_DAY["folder"], overwrite=True)
        with pytest.raises(OutputConflictError, match="already put the rows of .*2.csv"):
            self.days(out=BY_DAY["folder"])
        self.days(out=BY_DAY["folder"], force=True)
        assert ids() == [1, 2]

    def test_another_job_does_not_take_its_place(self):
        self.days(1, 2, out=write())
        with pytest.raises(OutputConflictError, match="logs/1.csv"):
            run(read("logs/2.csv"), write(), overwrite=True)
        refused = pytest.raises(OutputConflictError, match="logs/1.csv")
        with refused, recordmill.pipeline(overwrite=True) as p:
            p | Read(CsvSource(path="logs/2.csv")) | Write(JsonlSink(path="out"))
        assert ids() == [1, 2]


class TestTrial:
    @pytest.mark.parametrize("out", [write(), BY_DAY["folder"]])
    def test_it_is_marked_and_a_real_run_replaces_it(self, out):
        save("a.csv", range(9), day=range(9))
        fit = {"type": "scale", "columns": "id", "fit_on": "read_csv", "path": "fit.json"}
        for limit in (2, 3):
            run(read("a.csv"), fit, out, limit=limit)
            assert len(ids()) == limit
        assert not Path("fit.json").exists() and not Path("out/_SUCCESS").exists()
        assert run(read("a.csv"), fit, out, limit=3).status == "up_to_date"
        assert not Path("out/_SUCCESS").exists()
        save("b.csv", [7], day=[7])
        run(read("b.csv"), out)
        assert ids() == [7] and Path("out/_SUCCESS").exists()

    def test_no_flag_lets_it_replace_real_data(self):
        save("a.csv", range(9))
        run(read("a.csv"), write())
        with pytest.raises(OutputConflictError, match="a trial's few rows"):
            run(read("a.csv"), write(), limit=2, overwrite=True, force=True)


@pytest.mark.parametrize(
    ("out", "flags", "said"),
    [
        (write(), [], "a run would stop: "),
        (write(), ["--overwrite"], "would remove all 2 row(s)"),
        (write("delta", mode="overwrite"), [], "would remove all 2 row(s)"),
        (write("delta"), [], "a run would stop: rows of"),
        (BY_DAY["folder"], ["--overwrite"], "no longer fills of day=1, day=2 (2 rows)"),
        (BY_DAY["iceberg"], [], "no longer fills of day=1, day=2 (2 rows)"),
    ],
)
def test_plan_says_what_a_run_would_remove(capsys, out, flags, said):
    save("a.csv", [1, 2], day=[1, 2])
    Path("job.yaml").write_text(json.dumps({"steps": [read("a.csv"), out]}))
    recordmill.run("job.yaml")
    assert exit_code(["plan", "job.yaml", "--debug"]) == 0
    assert "  up to date\n" in capsys.readouterr().out
    save("a.csv", [30], day=[2])
    before = contents("out")
    assert exit_code(["plan", "job.yaml", "--debug", *flags]) == 0
    assert said in capsys.readouterr().out and contents("out") == before


def test_a_commit_records_its_inputs_and_the_version():
    save("a.csv", [1])
    save("users.csv", [1], age=[30])
    join = {"type": "join", "input": ["rows", "users"], "key": "id"}
    run(read("a.csv", name="rows"), read("users.csv", name="users"), join, write())
    made = manifest("out")["provenance"]
    assert [*made["inputs"], *made["lookups"]] == [
        os.path.realpath(n) for n in ("a.csv", "users.csv")
    ]
    assert made["recordmill"] == recordmill.__version__
