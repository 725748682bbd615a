"""`recordmill plan` against what a run really stages."""

import numpy as np
import pytest

from recordmill.engine.commit import publish
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.describe import describe
from recordmill.pipelines.job_plan import plan_job
from recordmill.pipelines.space import staging_bytes

SHUFFLE = {"type": "assign_shards", "num_shards": 4, "shuffle": True}


@pytest.mark.slow
@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
@pytest.mark.parametrize("steps", [[], [SHUFFLE], [{"type": "sort", "by": "id"}]])
def test_the_estimate_is_near(job, monkeypatch, to, steps):
    numbers = np.random.default_rng(0).integers(0, 1 << 40, 200_000).tolist()
    reader = job.csv(id=numbers, text=[f"{n:x}" * 2 for n in numbers], a_long_name=numbers)
    config = {"steps": [reader, *steps, {"type": f"write_{to}", "path": "out"}]}
    estimate = staging_bytes(plan_job(load_config(config)).physical)
    assert any(" MB" in line for line in describe(load_config(config)) if "staging space" in line)
    staged, original = [], publish.publish

    def measuring(*arguments):
        staged.append(sum(path.stat().st_size for path in job.folder.glob("out/_staging/**/*")))
        return original(*arguments)

    monkeypatch.setattr(publish, "publish", measuring)
    job.run(*config["steps"])
    assert 0.8 < estimate / staged[0] < 1.6
