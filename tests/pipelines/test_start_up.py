"""What short commands import."""

import json
import os
import re

import pytest

from tests.support.workbench import command, values


def imported(*words):
    done = command(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr[-500:]
    return set(re.findall(r"\| +(\w+)\.\w+", done.stderr))


@pytest.mark.slow
@pytest.mark.parametrize("words", ["run job.yaml", "plan job.yaml", "verify out", "cat out"])
def test_neither_beam_nor_pandas_is_imported_without_work(job, words):
    steps = [job.csv(id=range(9)), {"type": "write_tfrecord", "path": "out"}]
    (job.folder / "job.yaml").write_text(json.dumps({"steps": steps}))
    job.run(*steps)
    found = imported(*words.split())
    assert "pyarrow" in found and not found & {"apache_beam", "pandas", "fsspec"}


@pytest.mark.slow
def test_arrow_still_knows_pandas_in_a_users_step(job):
    (job.folder / "own.py").write_text(
        "import pandas as pd, pyarrow as pa\n"
        "def halve(batch):\n"
        "    return pa.record_batch({'id': pa.array(pd.Series([0.5, float('nan')]))})\n"
    )
    python = {"type": "python", "function": "own:halve", "schema": {"id": "float64"}}
    steps = [job.csv(id=[1.5, 2.5]), python, {"type": "write_parquet", "path": "out"}]
    (job.folder / "job.yaml").write_text(json.dumps({"steps": steps}))
    done = command("run", "job.yaml")
    assert done.returncode == 0, done.stderr
    assert values("out") == [0.5, None]
