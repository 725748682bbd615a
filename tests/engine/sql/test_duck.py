import subprocess
import sys

import pytest

PROGRAM = """
import os, threading
import pyarrow as pa
from recordmill.engine.sql import duck

def total():
    return duck.query("select sum(a)::int from input", pa.table({"a": [1, 2]}))[0][0].as_py()

used = threading.Event()
work = lambda: (total(), used.set(), threading.Event().wait())
threading.Thread(target=work, daemon=True).start()
used.wait()
if not os.fork():
    os._exit(total())
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
os._exit(0)
"""


@pytest.mark.slow
def test_a_fork_while_another_thread_has_a_connection():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "3\n", done.stderr
