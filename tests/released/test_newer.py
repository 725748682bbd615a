"""Indexes of duplicates, fitted files and stored configs are used as their release left them."""

import json
import shutil

import pytest

import recordmill
from tests.docs import in_process
from tests.released import jobs, newer_jobs
from tests.released.store import ROOT
from tests.support.workbench import contents

pytestmark = pytest.mark.parametrize("release", newer_jobs.SINCE_0_4, ids=lambda path: path.name)
EACH_INDEX = pytest.mark.parametrize("kind", newer_jobs.DEDUPLICATING)


@pytest.fixture(autouse=True)
def inputs():
    jobs.clear()
    jobs.put_day(0)
    jobs.put_day(1)
    newer_jobs.put_crawls()


def tables(index):
    return {name: data for name, data in contents(index).items() if name.endswith(".parquet")}


@EACH_INDEX
def test_an_index_drops_the_duplicates_of_its_runs_and_grows(release, kind, tmp_path):
    index = shutil.copytree(release / "indexes" / kind, tmp_path / "index")
    wanted = {"exact": ([20, 23], {21: 1, 22: 12}), "near": ([20], {21: 1, 22: 12, 23: 2})}
    assert newer_jobs.deduplicated(kind, index, 2) == wanted[kind]
    assert tables(release / "indexes" / kind).items() < tables(index).items()


@pytest.mark.slow
@EACH_INDEX
def test_an_index_knows_a_rerun(release, kind, tmp_path):
    index = shutil.copytree(release / "indexes" / kind, tmp_path / "index")
    assert newer_jobs.deduplicated(kind, index, 1) == ([11, 12], {10: 1})
    assert len(json.loads((index / "_index.json").read_text())["runs"]) == 2


def test_fitted_files_are_applied_but_not_to_their_own_targets(release, tmp_path):
    stored = json.loads((release / "newer.json").read_text())
    assert newer_jobs.applied(release / "noted", tmp_path / "other", 1) == stored["applied"]
    with pytest.raises(recordmill.ConfigError, match="own_target"):
        newer_jobs.applied(release / "noted", tmp_path / "own", 0)


def test_a_row_is_traced_by_the_stored_config(release):
    code, out, _ = in_process.run("trace", release / "traceable", "--row", 3)
    # The fourth odd id from 20 on is in the eighth row.
    assert (code, out) == (0, f"row 3: {ROOT}/days/1.csv, line 9\n")
