"""An append adds each row once."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import apache_beam as beam
import deltalake
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import recordmill
from recordmill import DataError, OutputConflictError
from recordmill.io_connectors import CsvSource, DeltaSink
from recordmill.transforms import Read, Write
from tests.pipelines.reruns.kills import killed_at
from tests.pipelines.reruns.outputs import ids, read, save, write
from tests.support.workbench import contents

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("job")]
tables = pytest.mark.parametrize("to", ["delta", "iceberg"])


def run(*steps, params=None, **flags):
    declared = dict.fromkeys(params or ())
    Path("job.yaml").write_text(json.dumps({"params": declared, "steps": steps}))
    return recordmill.run("job.yaml", params, **flags)


@tables
def test_only_new_files_are_read(to):
    for day in range(1, 8):
        save(f"in/{day}.csv", [day])
        assert run(read("in"), write(to)).rows_read == 1
    os.remove("in/1.csv")
    for path in ("in", "in/*.csv", "in/3.csv"):
        assert run(read(path), write(to)).status == "up_to_date"
    assert ids() == list(range(1, 8))


@tables
def test_the_overwrite_flag_leaves_an_append_an_append(to):
    for day in (1, 2):
        save(f"{day}.csv", [day])
        run(read(f"{day}.csv"), write(to, mode="append"), write(at="latest"), overwrite=True)
    assert (ids(), ids("latest")) == ([1, 2], [2])
    with pytest.raises(OutputConflictError, match="Set `mode`"):
        save("3.csv", [3])
        run(read("3.csv"), write(to), overwrite=True)


@tables
def test_a_touched_or_changed_file_stops_it(to):
    for _ in range(2):
        save("today.csv", [1])
        if not Path("out").exists():
            run(read("today.csv"), write(to))
    with pytest.raises(OutputConflictError, match="today.csv were already appended"):
        run(read("today.csv"), write(to))
    save("today.csv", [2])
    statuses = [run(read("today.csv"), write(to, repeated_inputs="append")).status for _ in "12"]
    assert statuses == ["written", "up_to_date"] and ids() == [1, 2]


def test_an_edit_stops_it_and_a_parameter_does_not():
    save("a.csv", [1, 2], day=[1, 2])
    day = {"type": "filter", "where": "day = ${day}"}
    for number in (1, 2, 1):
        run(read("a.csv"), day, write("delta"), params={"day": number})
    with pytest.raises(OutputConflictError, match="the steps, or what they look up, have changed"):
        run(read("a.csv"), day | {"where": "day <= ${day}"}, write("delta"), params={"day": 2})
    assert ids() == [1, 2]


def test_a_file_that_is_only_joined_is_no_repeat():
    save("users.csv", [1, 2], age=[30, 40])
    join = {"type": "join", "input": ["rows", "users"], "key": "id"}
    for day in (1, 2):
        save(f"in/{day}.csv", [day])
        run(
            read(f"in/{day}.csv", name="rows"),
            read("users.csv", name="users"),
            join,
            write("delta"),
        )
    assert ids() == [1, 2]


def test_a_job_that_needs_all_rows_stops_at_a_new_file():
    steps = read("in"), {"type": "deduplicate"}, write("delta")
    save("in/1.csv", [1])
    run(*steps)
    save("in/2.csv", [1, 2])
    with pytest.raises(OutputConflictError, match="cannot take only the new input"):
        run(*steps)


def test_a_link_is_the_file_that_it_leads_to():
    for day in (1, 2):
        save(f"{day}.csv", [day])
        Path("today.csv").unlink(missing_ok=True)
        os.symlink(f"{day}.csv", "today.csv")
        run(read("today.csv"), write("delta"))
    assert run(read("1.csv"), write("delta")).status == "up_to_date" and ids() == [1, 2]


def test_other_frames_and_other_partitions_are_other_inputs():
    for number in (1, 2, 2):
        frame = pa.table({"id": [number], "day": [number]})
        steps = [{"type": "read_frame"}, write("delta", "days", partition_by="day")]
        recordmill.run({"steps": steps}, inputs={"read_frame": frame})
        run({"type": "read_delta", "table": "days", "partition": f"day={number}"}, write("iceberg"))
    assert ids("days") == ids() == [1, 2]


def test_in_a_beam_pipeline():
    def convert(with_own_step=True):
        with recordmill.pipeline() as p:
            p | Read(CsvSource(path="in")) | Write(DeltaSink(table="out"))
            if with_own_step:
                p | beam.Create([0])

    save("in/1.csv", [1])
    convert()
    convert()
    save("in/2.csv", [2])
    with pytest.raises(OutputConflictError, match="already appended"):
        convert()
    assert ids() == [1]
    # With our steps alone it is narrowed to the new file, as a config is.
    convert(with_own_step=False)
    assert ids() == [1, 2]


def test_a_table_that_a_kill_left_behind_gets_the_same_rows():
    Path("out").mkdir()
    half = {"type": "sample", "fraction": 0.5}
    steps = read("in"), half, write("delta", "out/a"), write("delta", "out/b")
    save("in/1.csv", range(100))
    run(*steps)
    save("in/2.csv", range(100, 200))
    with killed_at(1, "out"):
        run(*steps)
    assert len(ids("out/a")) > len(ids("out/b"))
    save("in/3.csv", range(200, 300))
    run(*steps)
    chosen = ids("out/a")
    assert chosen == ids("out/b") and len(set(chosen)) == len(chosen)
    assert len({frozenset(n % 100 for n in chosen if n // 100 == day) for day in range(3)}) == 3


def test_it_survives_compaction_vacuum_and_a_cleaned_log():
    for day in (1, 2):
        save(f"in/{day}.csv", [day])
        run(read("in"), write("delta"))
    table = deltalake.DeltaTable("out")
    table.optimize.compact()
    table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    table.create_checkpoint()
    for old in sorted(Path("out/_delta_log").glob("*.json"))[:2]:
        old.unlink()
    save("in/3.csv", [3])
    run(read("in"), write("delta"))
    assert ids() == [1, 2, 3]


def test_it_survives_expired_snapshots_and_follows_a_rollback():
    def table():
        catalog = SqlCatalog("default", uri=f"sqlite:///{Path.cwd()}/w/catalog.db")
        return catalog.load_table("db.t")

    out = {"type": "write_iceberg", "table": "db.t", "catalog": "w"}
    for day in (1, 2):
        save(f"in/{day}.csv", [day])
        run(read("in"), out)
    table().manage_snapshots().rollback_to_snapshot(table().snapshots()[0].snapshot_id).commit()
    assert run(read("in"), out).rows_read == 1
    ours = [snapshot.snapshot_id for snapshot in table().snapshots()]
    table().append(pa.table({"id": [9]}))
    table().maintenance.expire_snapshots().by_ids(ours).commit()
    assert run(read("in"), out).status == "up_to_date"
    assert sorted(table().scan().to_arrow()["id"].to_pylist()) == [1, 2, 9]


def test_without_its_record_it_stops():
    save("in/1.csv", [1])
    run(read("in"), write("delta"))
    shutil.rmtree("out/_recordmill")
    with pytest.raises(DataError, match="which inputs the table has taken"):
        run(read("in"), write("delta"))
    run(read("in"), write("delta", mode="overwrite"))
    assert run(read("in"), write("delta")).status == "up_to_date"


@tables
def test_rows_that_an_overwrite_has_removed_are_appended_again(to):
    save("a.csv", [1])
    save("b.csv", [2])
    run(read("a.csv"), write(to))
    run(read("b.csv"), write(to, mode="overwrite"))
    assert [run(read("a.csv"), write(to)).status for _ in "12"] == ["written", "up_to_date"]
    assert ids() == [1, 2]


def test_and_so_are_those_that_a_restore_has():
    for day in (1, 2):
        save(f"in/{day}.csv", [day])
        run(read("in"), write("delta"))
    deltalake.DeltaTable("out").restore(0)
    assert run(read("in"), write("delta")).rows_read == 1 and ids() == [1, 2]


@pytest.mark.parametrize(
    ("first", "second", "are_apart"),
    [
        ("day = 1", "day = 2 and id > 0", True),
        ("day < 2", "day >= 2", True),
        ("day <= 2", "day >= 2", False),
        ("day between 1 and 1", "day between 2 and 3", True),
        ("ts >= '2026-03-01' and ts < '2026-03-02'", "ts >= date '2026-03-02'", True),
        ("ts::date = '2026-03-01'", "ts::date = '2026-03-02'", True),
        ("city = 'oslo'", "city = 'lima'", True),
        ("city > 'a'", "city < 'z'", False),
        ("id > 0", "id > 1", False),
        ("day = 1", "id = 2", False),
        ("day = 1 or id = 2", "day = 2", False),
        ("not (day = 1)", "day = 2", False),
        ("id = 1 or day = 1", "id = 1 or day = 2", False),
    ],
)
def test_the_same_input_is_appended_only_through_filters_that_share_no_row(
    first, second, are_apart
):
    times = ["2026-03-01 10:00:00", "2026-03-02 10:00:00"]
    save("a.csv", [1, 2], day=[1, 2], ts=times, city=["oslo", "lima"])

    def append(where):
        steps = [read("a.csv"), {"type": "filter", "where": where}, write("delta")]
        recordmill.run({"steps": steps})

    append(first)
    with contextlib.nullcontext() if are_apart else pytest.raises(OutputConflictError):
        append(second)
    assert not are_apart or ids() == [1, 2]
    assert b"oslo" not in b"".join(contents("out/_recordmill").values())


def test_a_parameter_that_chooses_no_rows_is_no_licence():
    save("in/1.csv", [1])
    stamp = {"type": "derive", "columns": {"loaded": "${day}"}}
    run(read("in"), stamp, write("delta"), params={"day": "2026-03-02"})
    with pytest.raises(OutputConflictError, match="already appended"):
        run(read("in"), stamp, write("delta"), params={"day": "2026-03-03"})
    assert recordmill.open_dataset("out").to_arrow()["loaded"].to_pylist() == ["2026-03-02"]


def test_jobs_that_share_out_one_file():
    save("a.csv", range(6))
    for index in (0, 1, 2, 1):
        run(read("a.csv"), {"type": "auto_shard", "num_workers": 3, "index": index}, write("delta"))
    assert ids() == list(range(6))


def test_a_new_file_with_no_row_to_add():
    steps = read("in"), {"type": "filter", "where": "id != 2"}, write("delta")
    for day in (1, 2, 3):
        save(f"in/{day}.csv", [day])
        assert run(*steps).rows_read == 1
    assert ids() == [1, 3]


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("cause", ["renamed", "rebuilt"])
def test_the_same_rows_under_another_name(incremental, cause):
    def add(**top):
        out = write() if incremental else write("delta", **top)
        config = {"incremental": incremental, "steps": [{"type": "read_csv", "path": "in"}, out]}
        recordmill.run(config | (top if incremental else {}))

    if cause == "renamed":
        save("in/a.csv", [1])
        add()
        os.rename("in/a.csv", "in/b.csv")
    else:
        for rows in ([1], [1, 2]):
            save("raw.csv", rows)
            run(read("raw.csv"), write("csv", "in"), overwrite=True)
            if rows == [1]:
                add()
    with pytest.raises(recordmill.RecordmillError, match="may hold the rows of"):
        add()
    assert ids() == [1]
    add(**{"if_changed": "add"} if incremental else {"repeated_inputs": "append"})
    assert ids()[:2] == [1, 1]
