import json
import subprocess
import sys

import pytest

from tests.support.cluster import ROOT

pytestmark = pytest.mark.slow

DURING_A_REQUEST = """
import os, signal, sys, threading
import recordmill
from tests.support.cluster import wait_for

transform = recordmill.load_transform(sys.argv[1], allow_code=True)
from tests.serving.functions import LOCK

threading.Thread(target=transform, args=({"n": 5},)).start()
wait_for(LOCK.locked)
if not os.fork():
    signal.alarm(20)
    os._exit(transform({"n": 1})["n"])
print([os.waitstatus_to_exitcode(os.wait()[1]), transform({"n": 0})["n"]])
"""

WITHIN_CALLS = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
from recordmill.serving.forks import no_fork

all_inside = threading.Barrier(3)

def fork(code):
    if not (child := os.fork()):
        with no_fork:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def call(code):
    with no_fork:
        all_inside.wait()
        with no_fork:
            return fork(code)

with ThreadPoolExecutor(3) as pool:
    codes = list(pool.map(call, [1, 2, 3]))
    with no_fork:
        codes.append(pool.submit(fork, 4).result())
print(codes)
"""


def printed(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def test_a_child_inherits_no_lock_that_a_request_held(job):
    step = {"type": "python", "function": "tests.serving.functions:holding_a_lock"}
    out = job.through(job.parquet(n=[0]), step, write={"serve_from": "read_parquet"})
    assert printed(DURING_A_REQUEST, out) == [1, 0]


def test_calls_may_fork_or_wait_for_a_fork():
    assert printed(WITHIN_CALLS) == [1, 2, 3, 4]
