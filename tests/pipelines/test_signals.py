"""A signal ends a run in time, and never between two outputs."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.workbench import values

pytestmark = pytest.mark.slow
WRITES = [{"type": "write_parquet", "path": name, "if_exists": "overwrite"} for name in "ab"]
PROGRAM = """
import os, sys, time
from recordmill import signals
from recordmill.cli.main import main
from recordmill.io_connectors.datasets.commit import Replacement

method, number, stuck = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "stuck"
original = getattr(Replacement, method)
signals.GRACE_SECONDS = 1 if stuck else 200

def signalled(self):
    if self._folder.endswith("b"):
        os.kill(os.getpid(), number)
        time.sleep(1000 if stuck else 0.1)
    original(self)

setattr(Replacement, method, signalled)
sys.argv = ["recordmill", "run", "job.yaml"]
main()
"""


def signalled(job, method, number, store="answers"):
    job.run(job.csv(id=[1]), *WRITES)
    Path("job.yaml").write_text(json.dumps({"steps": [job.csv(id=[22]), *WRITES]}))
    words = [sys.executable, "-c", PROGRAM, method, str(int(number)), store]
    done = subprocess.run(words, capture_output=True, text=True, timeout=150)
    assert done.returncode == 128 + number and "Traceback" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(("method", "wanted"), [("place", 1), ("switch", 22), ("finish", 22)])
def test_the_commit_ends_or_is_undone(job, number, method, wanted):
    signalled(job, method, number)
    assert values("a") == values("b") == [wanted]
    assert Path("a/_SUCCESS").exists() and Path("b/_SUCCESS").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_store_that_does_not_answer_cannot_hold_the_process(job, number):
    signalled(job, "switch", number, "stuck")
    job.run(*json.loads(Path("job.yaml").read_text())["steps"])
    assert values("a") == values("b") == [22]
