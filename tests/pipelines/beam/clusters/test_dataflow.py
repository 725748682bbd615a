"""Dataflow's job, built offline by Beam's own client. Nothing is submitted."""

import os
import subprocess
import sys

import pytest

from recordmill import ConfigError
from recordmill.pipelines.beam.runners import choosing
from tests.pipelines.beam.clusters.engines import ENVIRONMENT
from tests.pipelines.beam.clusters.fetch import fetched
from tests.support.cluster import ROOT


@pytest.mark.judged
def test_the_graph_stays_far_below_the_limit_of_ten_megabytes():
    paths = os.pathsep.join(map(str, [fetched("dataflow"), ROOT]))
    env = os.environ | ENVIRONMENT | {"PYTHONPATH": paths}
    env |= {"STORAGE_EMULATOR_HOST": "http://127.0.0.1:9", "GCE_METADATA_IP": "127.0.0.1:9"}
    command = [
        sys.executable,
        "-m",
        "tests.pipelines.beam.clusters.dataflow_graph",
        "1000",
        "100000",
    ]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    small, large = (list(map(int, line.split())) for line in done.stdout.splitlines())
    assert small[0] < 200_000 and large[0] < 600_000 and large[1] == small[1] > 20


def test_without_the_extra_the_message_names_it(job):
    with pytest.raises(ConfigError, match="the 'dataflow' extra"):
        job.through(job.csv(id=[1]), beam_options=["--runner=DataflowRunner"])


def test_a_job_whose_workers_would_lack_recordmill_is_not_submitted(monkeypatch):
    monkeypatch.setattr(choosing, "require_extra", lambda *_: None)
    with pytest.raises(ConfigError, match="--sdk_container_image"):
        choosing.choose_runner(["--runner=DataflowRunner"], None)
    for way in ("--sdk_container_image=image", "--extra_package=recordmill.whl"):
        assert way in choosing.choose_runner(["--runner=DataflowRunner", way], None).flags
