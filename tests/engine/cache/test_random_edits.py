"""With a cache, any history of edits gives a clean build's bytes and counts, as `plan` foretold."""

import contextlib
import copy
import functools
import itertools
import random
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import recordmill
from recordmill.engine.logical.leaks.refusals import Leak
from recordmill.engine.physical.assigned_shards import AssignedShards
from recordmill.engine.runtime.partition import PartitionMap
from recordmill.engine.runtime.partition_spec import FusedMap, SplitInput
from recordmill.errors import ConfigError, DataError
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.describe import describe
from recordmill.pipelines.settings import Settings
from tests.support import leaky_graphs
from tests.support.leaky_graphs import BYSTANDERS, CHANGES, ROWS_PER_DAY, Graph
from tests.support.tiny_sizes import LIMITS, resized
from tests.support.workbench import contents

pytestmark = pytest.mark.usefixtures("generated_models")
EVENTS, CLICKS = leaky_graphs.events(random.Random(1)), leaky_graphs.clicks(random.Random(2))
# Its results show where each batch ended.
BY_BATCH = {"type": "python", "function": "tests.support.probes:marking_batches"}
EXTRAS = [
    *BYSTANDERS,
    *CHANGES,
    *[BY_BATCH] * 5,
    {"type": "sample", "fraction": 0.9, "cache": True},
]
# These only hand on what a step has kept.
HANDING_ON = {"_keep", "_reuse", "_plain", "_narrowed", "_keep_tag", "_encode"}


def rewired(steps, old, new, keys):
    def renamed(name):
        step, dot, part = name.partition(".")
        return new + dot + part if step == old and (not part or "name" in keys) else name

    for step in steps:
        for key in step.keys() & keys:
            given = step[key]
            step[key] = (
                renamed(given)
                if isinstance(given, str)
                else {renamed(name): given[name] for name in given}
                if isinstance(given, dict)
                else list(map(renamed, given))
            )


def insert(config, rng):
    steps = config["steps"]
    above = rng.choice([s for s in steps if "write" not in s["type"] and s["name"] != "clicks"])
    added = rng.choice(EXTRAS) | {"name": f"added{len(steps)}", "input": [above["name"]]}
    rewired(steps, above["name"], added["name"], {"input", "weights"})
    steps.insert(steps.index(above) + 1, added)


def rename(config, rng):
    old = rng.choice(config["steps"])["name"]
    rewired(config["steps"], old, f"{old}_x", {"name", "input", "weights", "fit_on", "against"})


def reshard(config, rng):
    config["steps"][-1]["num_shards"] = rng.randint(1, 4)


def reseed(config, rng):
    config["seed"] += 1


def change_a_file(config, rng):
    rows = rng.sample(EVENTS[:ROWS_PER_DAY], ROWS_PER_DAY - rng.randrange(1, 9))
    pq.write_table(pa.Table.from_pylist(rows), "events/day0.parquet")


def add_a_file(config, rng):
    rows = [row | {"row": row["row"] + rng.randrange(1, 10**6) * 1000} for row in EVENTS[:25]]
    pq.write_table(pa.Table.from_pylist(rows), f"events/day{rng.random() * 3:.5f}.parquet")


def nothing(config, rng):
    pass


EDITS = [insert, insert, insert, rename, reshard, reseed, change_a_file, add_a_file, nothing]


def function_name(function):
    while isinstance(function, functools.partial):
        wraps = getattr(function.func, "__name__", "") in ("_each", "call")
        function = function.args[0] if wraps else function.func
    return getattr(function, "__name__", "")


@contextlib.contextmanager
def steps_that_run():
    labels = set()

    def noting(kind, method):
        original = getattr(kind, method)

        def noted(self, *arguments):
            if function_name(getattr(self, "operation", None)) not in HANDING_ON:
                labels.add(self.label)
            return original(self, *arguments)

        return mock.patch.object(kind, method, noted)

    with noting(FusedMap, "apply"), noting(PartitionMap, "read"), noting(SplitInput, "read"):
        yield labels


def built(config, **options):
    outputs = ("out", "drawn", "packs")
    for folder in outputs:
        shutil.rmtree(folder, ignore_errors=True)
    with steps_that_run() as ran:
        summary = recordmill.run(copy.deepcopy(config), **options)
    apart = ("seconds", "reused", "files_reused")
    counts = [{key: step[key] for key in step if key not in apart} for step in summary.steps]
    reused = {step["name"] for step in summary.steps if step.get("reused")}
    return ([contents(folder) for folder in outputs], counts, summary.warnings), ran, reused


def foretold_reused(config):
    lines = list(describe(load_config(config), Settings(cache="cache", force=True)))
    pairs = itertools.pairwise(lines)
    return {re.split(r" \(| <-", line)[0] for line, below in pairs if below == "  cache: reused"}


@pytest.mark.slow
@pytest.mark.timeout(900)
@settings(max_examples=25, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    edits=st.lists(st.sampled_from(EDITS), min_size=2, max_size=4),
    limits=LIMITS,
    partition=st.sampled_from([1, 30_000, 1 << 25]),
)
def test_a_cached_run_equals_a_clean_build(seed, edits, limits, partition):
    rng, config = random.Random(seed), {"seed": 0, "steps": Graph(seed).steps}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        limits.applied(),
        resized(partition=partition),
        mock.patch.object(Leak, "refuse"),
        mock.patch.object(AssignedShards, "require_kept"),
    ):
        leaky_graphs.save(Path(folder), EVENTS, CLICKS)
        runs = 0
        for edit in [insert, *edits]:
            edited = copy.deepcopy(config)
            edit(edited, rng)
            try:
                clean, all_that_run, _ = built(edited, workers=1)
            except (ConfigError, DataError):
                continue
            config, foretold, runs = edited, foretold_reused(edited), runs + 1
            cached, ran, reused = built(config, cache="cache", workers=2)
            assert cached == clean
            assert reused == foretold
            assert ran == all_that_run - foretold
        assume(runs > 1)
