"""What a release chose is chosen again, and what it wrote is read and added to."""

import json
import shutil

import pytest

import recordmill
from tests.released import jobs
from tests.support.old_draws import draw_as_before
from tests.support.workbench import command, contents

pytestmark = pytest.mark.parametrize("release", jobs.RELEASES, ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def inputs():
    jobs.put_inputs()


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


# In 0.3.0, a sample or another kind of split above these counted towards their seed.
BELOW_ANOTHER_DRAW = ("split by key within a split", "split by class", "split after concat")


@pytest.mark.slow
@pytest.mark.parametrize("name", jobs.JOBS)
def test_the_same_rows_are_chosen_in_the_same_order(release, name, tmp_path, monkeypatch):
    """One named file gives its rows as it is. Others do once their rows have the old ids."""
    reads_folder = any(step.get("path", "").endswith("/csv") for step in jobs.JOBS[name])
    if reads_folder and release.name in jobs.BEFORE_0_4:
        draw_as_before(monkeypatch, name in BELOW_ANOTHER_DRAW)
    assert jobs.chosen_by(name, tmp_path) == recorded(release, "chosen")[name]


@pytest.mark.slow
def test_a_pipeline_built_in_python(release, tmp_path, monkeypatch):
    if release.name in jobs.BEFORE_0_4:
        draw_as_before(monkeypatch, below_another_draw=True)
    assert jobs.chosen_in_python(tmp_path) == recorded(release, "chosen")["python"]


@pytest.mark.slow
def test_datasets_and_loader_states(release):
    for name, facts in recorded(release, "datasets").items():
        assert jobs.rows_of(release / name) == facts["rows"]
        assert command("verify", release / name).stdout == f"ok: {len(facts['rows'])} rows\n"
        batches = jobs.resumable(release / name)
        batches.load_state_dict(facts["state"])
        assert [batch["id"].tolist() for batch in batches] == facts["rest"]


@pytest.mark.slow
def test_a_finished_job_needs_no_flag_and_is_fitted_alike_again(release, tmp_path):
    old = shutil.copytree(release / "featured", tmp_path / "old")
    fitted = {path.name: path.read_bytes() for path in old.glob("*.json")}
    jobs.put_day(0)
    for name, content in fitted.items():
        jobs.put(f"fitted/{name}", content)
    rows = {to: jobs.rows_of(old / to) for to in jobs.FORMATS}
    # Its reader and its `bucketize` were corrected in 0.4.
    first = "written" if release.name in jobs.BEFORE_0_4 else "up_to_date"
    assert [recordmill.run(jobs.featured(old)).status for _ in "12"] == [first, "up_to_date"]
    assert recordmill.run(jobs.featured(tmp_path / "new")).status == "written"
    assert jobs.fitted_files() == fitted
    for to in jobs.FORMATS:
        assert jobs.rows_of(tmp_path / "new" / to) == jobs.rows_of(old / to) == rows[to]


@pytest.mark.slow
def test_an_incremental_dataset_goes_on_growing(release, tmp_path):
    folder = shutil.copytree(release / "incremental", tmp_path / "grown")
    shards = {name: data for name, data in contents(folder).items() if "part-" in name}
    for day in range(2):
        jobs.put_day(day)
    assert recordmill.run(jobs.incremental(folder)).status == "up_to_date"
    jobs.put_day(2)
    assert recordmill.run(jobs.incremental(folder)).rows_read == 20
    assert shards.items() <= contents(folder).items()
    assert sorted(row["id"] for p in "ab" for row in jobs.rows_of(folder / p)) == list(range(60))


@pytest.mark.slow
def test_but_one_output_cannot_catch_up_with_an_old_split(release, tmp_path):
    folder = shutil.copytree(release / "incremental", tmp_path / "grown")
    shutil.rmtree(folder / "b")
    for day in range(2):
        jobs.put_day(day)
    is_old = release.name in jobs.BEFORE_0_4
    reason = "earlier release added this file" if is_old else "those of other runs"
    with pytest.raises(recordmill.DataError, match=reason):
        recordmill.run(jobs.incremental(folder))
