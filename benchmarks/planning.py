"""What the leak rules and one chain for all parts cost."""

import statistics
import time

from benchmarks import data
from benchmarks.measure import OUT, in_turns, steps
from benchmarks.results import costs

PARTS = {"train": 0.8, "eval": 0.1, "test": 0.1}
SPLIT = {"type": "split", "name": "parts", "fractions": PARTS}


def _median_seconds(function):
    def once():
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(9))


def leak_analysis():
    """200 steps on 40 columns, half of them above a split into three parts."""
    from recordmill.engine import planner
    from recordmill.engine.logical.leaks.analysis import Analysis
    from recordmill.pipelines.config.loading import load_config

    def some(count):
        for n in range(count):
            one, other = f"I{n % 13 + 1}", f"I{(n + 5) % 13 + 1}"
            yield [
                {"type": "derive", "columns": {one: f"{one} + {other}"}},
                {"type": "filter", "where": f"{one} > -{n}"},
                {"type": "fill_null", "columns": {one: n}},
                {"type": "hash", "columns": f"C{n % 26 + 1}", "buckets": 1000},
                {"type": "scale", "columns": one} if count < 100 else {"type": "shard_hint"},
            ][n % 5]

    reader = {"type": "read_csv", "path": str(data.clicks(1000))}
    writer = {"type": "write_parquet", "path": str(OUT)}
    config = {"steps": [reader, *some(100), SPLIT, *some(97), writer]}
    began = time.perf_counter()
    plan = planner.Planner().bind(load_config(config))
    binding = time.perf_counter() - began
    # The physical plan works the facts out again.
    took = _median_seconds(lambda: Analysis(planner.without_leaks(plan, None))) * 1000
    yield costs("The leak rules on 200 steps, against binding them", took, binding * 1000, "ms")


def one_chain():
    reader = {"type": "read_csv", "path": data.clicks(1_000_000)}
    chain = [
        {"type": "derive", "columns": {"I1..I13": "ln(greatest(_, 0) + 1)"}},
        {"type": "scale", "columns": "I1..I13"},
        {"type": "vocabulary", "columns": "C1..C8"},
    ]
    pasted = []
    for part in PARTS:
        pasted.append(chain[0] | {"name": f"logs_of_{part}", "input": f"parts.{part}"})
        pasted += [step | {"fit_on": "logs_of_train"} for step in chain[1:]]
        pasted.append({"type": "write_parquet", "path": OUT / part})
    one, three = in_turns(
        steps(reader, SPLIT, *chain, to="parquet"),
        steps(reader, SPLIT, *pasted[:-1], to="parquet", write=pasted[-1]),
    )
    yield costs("One chain over three parts, against three", one.cpu, three.cpu, "CPU s")


CASES = [leak_analysis, one_chain]
