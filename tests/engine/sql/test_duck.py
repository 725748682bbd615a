import dataclasses
import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pytest

from recordmill.engine.sql import duck, expressions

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


@pytest.mark.slow
def test_a_small_session_may_work_on_disk_twice_and_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    query = "SELECT * FROM range(4_000_000) ORDER BY hash(range), range * 2"
    for _ in range(2):
        with duck.Session("41MB", is_small=True) as session:
            batches = session.query_tables(query, {})
            first = next(batches)
            assert any(tmp_path.glob("*/*"))
            assert first.num_rows + sum(map(len, batches)) == 4_000_000
        assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "is_zoneless"),
    [
        *((f"{part}(ts)", True) for part in sorted(expressions._PARTS_OF_A_TIME)),
        ("extract(HOUR FROM ts)", True),
        ("date_part('timezone', ts)", False),
        ("CAST(TS AS DATE)", True),
        ("hour(ts) + epoch(ts)", False),
        ("hour(ts AT TIME ZONE 'Asia/Tokyo')", False),
        ("ts::VARCHAR", False),
    ],
)
def test_parts_of_a_time_are_the_same_without_its_zone(text, is_zoneless):
    micros = np.random.default_rng(0).integers(-62135596800 * 10**6, 253402300800 * 10**6, 3000)
    rows = pa.record_batch(
        {"ts": pa.array([*micros.tolist(), None, 0, -1], pa.timestamp("us", "UTC"))}
    )
    checked = expressions.Expressions.check({"x": (text, ())}, rows.schema)
    assert bool(checked.zoneless) == is_zoneless
    zoned = dataclasses.replace(checked, zoneless=frozenset())
    assert checked.evaluate([rows], "") == zoned.evaluate([rows], "")
