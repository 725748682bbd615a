"""An error that the caller catches prints nothing."""

import subprocess
import sys

import pytest

PROGRAM = """
import logging, sys, time
import recordmill
if sys.argv[1] == "logging":
    logging.basicConfig(level=logging.ERROR)
handlers = [*logging.root.handlers]
steps = [
    {"type": "read_csv", "path": "in.csv", "schema": {"id": "int64"}, "split_bytes": 100},
    {"type": "write_jsonl", "path": "out"},
]
try:
    recordmill.run({"steps": steps})
except recordmill.DataError:
    time.sleep(0.5)
    print("caught", logging.root.handlers == handlers)
"""


@pytest.mark.slow
@pytest.mark.parametrize("program", ["plain", "logging"])
def test_no_traceback_and_no_change_to_logging(job, program):
    job.csv(id=["x", *map(str, range(999))])
    done = subprocess.run([sys.executable, "-c", PROGRAM, program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("caught True\n", "")
