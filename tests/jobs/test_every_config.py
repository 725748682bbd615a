"""Ready-made configs agree on every runner, and the examples run. tests/docs has the manual."""

import re
import shutil
import subprocess
import sys

import pyarrow.csv
import pytest

import recordmill
from recordmill.cli.samples import files
from recordmill.cli.samples.by_job import SAMPLES
from recordmill.pipelines.config.loading import ready_made
from tests.support.cluster import ROOT, job_service
from tests.support.workbench import command, contents, manifest, values

TRIPS = ROOT / "examples/trips.csv"


@pytest.fixture(scope="module")
def portable():
    with job_service() as flags:
        yield flags


@pytest.mark.parametrize("name", ready_made())
def test_ready_made_configs_give_the_same_bytes_on_every_runner(job, dask, portable, name):
    sample, results = SAMPLES[name](), []
    files.write(job.folder, sample.files)
    # The second day has a past to look at, and a shuffle gives `reshard` an exchange.
    harder = {"daily_clicks": {"day": "2026-03-02"}, "reshard": {"shuffle": True}}
    params = sample.params | harder.get(name, {}) | {"output": "out"}
    for flags in ([], dask.flags, portable):
        summary = recordmill.run(name, params, beam_options=flags)
        results.append((summary.rows_read, summary.outputs, contents("out")))
        shutil.rmtree("out")
    assert results[0][0] > 0 and results[0] == results[1] == results[2]


@pytest.mark.slow
def test_the_beam_example(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples/beam_pipeline.py", TRIPS, tmp_path], check=True
    )
    rows = pyarrow.csv.read_csv(TRIPS).to_pylist()
    assert manifest(tmp_path)["rows"] == sum(bool(row["fare"] and row["miles"]) for row in rows)


@pytest.mark.slow
def test_the_custom_connectors_example(tmp_path):
    flags = ["--set", f"output={tmp_path}/total"]
    done = command("run", "custom_connectors.yaml", *flags, cwd=ROOT / "examples")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "total").read_text() == f"{sum(range(0, 2500, 2))}\n"


@pytest.mark.slow
def test_the_example_of_a_step(tmp_path):
    done = command("run", "custom_step.yaml", "--set", f"output={tmp_path}", cwd=ROOT / "examples")
    assert done.returncode == 0, done.stderr
    trips = sorted(pyarrow.csv.read_csv(TRIPS).to_pylist(), key=lambda row: row["started"])
    latest = {row["user_id"]: row["trip_id"] for row in trips}
    assert sorted(values(tmp_path, "trip_id")) == sorted(latest.values())
    shown = re.search(r"(?s)```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text())[1]
    assert shown in (ROOT / "examples/my_steps.py").read_text()
