"""The fuzzer itself, without the sanitizers."""

import os
import subprocess
import sys
import time

import pyarrow as pa
import pytest

from recordmill import DataError
from tests.fuzz import build, guards, running


@pytest.mark.slow
def test_every_target_runs_and_every_kernel_is_reached():
    command = [sys.executable, "-m", "tests.fuzz", "--plain", "--seed", "0", "--runs", "12"]
    done = subprocess.run(command, cwd=build.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for module in build.kernels():
        assert any(entry.startswith(module) for entry in guards.entries())


def refuse():
    raise DataError("it is damaged")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("act", "refused", "findings"),
    [(refuse, 1, 0), ([].pop, 0, 1), (lambda: os._exit(1), 0, 1), (lambda: time.sleep(60), 0, 1)],
    ids=["our error", "another error", "a crash", "a hang"],
)
def test_what_counts_as_a_finding(act, refused, findings, monkeypatch, capfd):
    monkeypatch.setattr(running, "HANG_SECONDS", 1)
    tally = running.run("trial", lambda rng, folder: act(), seed=7, runs=1, seconds=0)
    assert (tally.runs, tally.refused, tally.findings) == (1, refused, findings)
    assert capfd.readouterr().out.count("trial --seed 7 --runs 1") == findings


def test_a_kernel_is_given_buffers_that_end_with_their_content():
    texts = guards.exact_array(pa.array(["ab", None, "c", "beyond the slice"])[1:3])
    assert texts.to_pylist() == [None, "c"]
    assert [buffer.size for buffer in texts.buffers()] == [1, 16, 3]
