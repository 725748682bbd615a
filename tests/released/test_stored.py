"""Each kind of stored thing opens whole, and the ready-made jobs give the rows that they gave."""

import json
import shutil

import pytest

import recordmill
from recordmill.lazy import load
from recordmill.pipelines.config.step_graph import STEP_TYPES
from tests.released import jobs, stored_jobs
from tests.support.old_draws import draw_as_before
from tests.support.workbench import command

EACH_RELEASE = pytest.mark.parametrize("release", stored_jobs.SINCE_0_3, ids=lambda path: path.name)
READY_MADE = {
    release.name: json.loads((release / "ready_made.json").read_text())
    for release in stored_jobs.SINCE_0_3
}
# Their manifests said float64 of what a tf.Example holds as float32.
ROUNDED_IN_0_3 = ("csv_to_tfrecord", "daily_table")


@pytest.fixture(autouse=True)
def two_days():
    jobs.clear()
    jobs.put_day(0)
    jobs.put_day(1)


@pytest.fixture
def stored(release):
    return json.loads((release / "stored.json").read_text())


def as_json(value):
    return json.loads(json.dumps(value, default=str))


def ids(path):
    return sorted(row["id"] for row in jobs.rows_of(path))


@pytest.mark.slow
@EACH_RELEASE
def test_datasets_and_their_indexes(release, stored):
    for name, rows in stored["rows"].items():
        data = recordmill.open_dataset(release / name)
        assert as_json(jobs.rows_of(release / name)) == rows, name
        assert as_json([data[row] for row in reversed(range(len(data)))]) == rows[::-1], name
        assert command("verify", release / name).stdout == f"ok: {len(rows)} rows\n"


@EACH_RELEASE
def test_fitted_files_and_served_steps(release, stored, tmp_path):
    assert stored_jobs.applied(release / "fitted", tmp_path) == stored["applied"]
    answer = recordmill.load_transform(release / "served")(stored_jobs.REQUEST)
    assert as_json(answer) == stored["answer"]


@pytest.mark.slow
@EACH_RELEASE
def test_the_same_files_are_fitted_again(release, stored, tmp_path):
    recordmill.run(stored_jobs.served(tmp_path))
    assert jobs.rows_of(tmp_path) == stored["rows"]["served"]
    for name in ("shared.json", "means.json"):
        assert stored_jobs.fitted_files()[name] == (release / "fitted" / name).read_bytes()


@EACH_RELEASE
def test_statistics_are_compared_with(release, job):
    like = str(release / "served")
    check = {"type": "check", "like": like, "columns": {"x": {"max_drift": 0.01}}}
    job.through(jobs.read("days/0.csv"), check)
    with pytest.raises(recordmill.DataError, match="'x'"):
        job.through(jobs.read("days/0.csv"), {"type": "derive", "columns": {"x": "x + 99"}}, check)


@pytest.mark.parametrize("name", stored_jobs.STREAMS)
@EACH_RELEASE
def test_stream_states(release, stored, name):
    stream = stored_jobs.stream(release / "partitioned", **stored_jobs.STREAMS[name])
    stream.load_state_dict(stored["streams"][name]["state"])
    promised = stored["streams"][name]["rest"]
    assert [batch["id"].tolist() for batch in stream] == promised


@pytest.mark.slow
@EACH_RELEASE
def test_partitioned_datasets_go_on_growing(release, tmp_path):
    by_day = shutil.copytree(release / "partitioned", tmp_path / "by_day")
    growing = shutil.copytree(release / "incremental_partitions", tmp_path / "growing")
    jobs.put_day(2)
    for day in (1, 2):
        recordmill.run(stored_jobs.partitioned(by_day, day))
    assert recordmill.run(stored_jobs.incremental(growing)).rows_read == 20
    assert ids(by_day) == ids(growing) == list(range(60))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["delta", "iceberg"])
@EACH_RELEASE
def test_a_finished_append_is_not_repeated(release, kind):
    with stored_jobs.tables_folder() as tables:
        shutil.copytree(release / "tables", tables)
        assert recordmill.run(stored_jobs.appending(kind)).status == "up_to_date"
        assert ids(tables / kind) == list(range(40))
        for day in (2, 3):
            jobs.put_day(day)
            assert recordmill.run(stored_jobs.appending(kind)).rows_read == 20
        assert ids(tables / kind) == list(range(80))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name"), [(version, name) for version in READY_MADE for name in READY_MADE[version]]
)
def test_ready_made_jobs(version, job, name, monkeypatch):
    is_old, recorded = version in jobs.BEFORE_0_4, READY_MADE[version][name]
    if is_old and name.startswith("image"):
        draw_as_before(monkeypatch)
    for dataset in recorded.values() if is_old and name in ROUNDED_IN_0_3 else ():
        dataset["schema"] = {
            k: v.replace("float64", "float32") for k, v in dataset["schema"].items()
        }
    assert stored_jobs.ready_made_output(name) == recorded


@EACH_RELEASE
def test_wire_names_are_the_names_that_the_classes_had(release):
    released = json.loads((release / "names.json").read_text())
    names = {name.partition(":")[2] for name in released}
    keys = json.loads((release / "config_keys.json").read_text())
    for kind, reference in STEP_TYPES.items():
        wire_name = vars(load(reference))["_wire_name"]
        if kind in keys:
            assert wire_name in names
            format = kind.removeprefix("read_").removeprefix("write_").replace("_", "")
            role = {"read": "source", "write": "sink"}.get(kind.partition("_")[0], "")
            assert wire_name.lower() == format + role
