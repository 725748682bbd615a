"""The memory of a job follows its rows, and not the number of its steps."""

import json
import subprocess
import sys

import pytest

from tests.support.cluster import BIN, ROOT
from tests.support.workbench import shard_tables


def peak_megabytes(job, pairs):
    steps = [job.csv(k=[n % 7 for n in range(1000)], x=range(1000)) | {"name": "s0"}]
    for n in range(pairs):
        group = {"type": "group_by", "name": f"g{n}", "input": f"s{n}", "key": "k"}
        join = {"type": "join", "name": f"s{n + 1}", "input": [f"s{n}", f"g{n}"], "key": "k"}
        steps += [group | {"columns": {f"m{n}": "avg(x)"}}, join]
    steps.append({"type": "write_parquet", "path": f"out{pairs}"})
    (job.folder / "job.yaml").write_text(json.dumps({"steps": steps}))
    stopwatch = [sys.executable, "-S", ROOT / "benchmarks/stopwatch.py"]
    run = [BIN / "recordmill", "run", "job.yaml", "--workers", "2"]
    printed = subprocess.run([*stopwatch, *run], capture_output=True, text=True, check=True).stdout
    assert [table.shape for table in shard_tables(f"out{pairs}")] == [(1000, 2 + pairs)]
    return json.loads(printed.splitlines()[-1])["megabytes"]


@pytest.mark.slow
def test_forty_joins_take_the_memory_of_four(job):
    assert peak_megabytes(job, 40) < 1.15 * peak_megabytes(job, 4)
