"""Serving one row, large vocabularies and many partitions."""

import json
import os
import shutil
from dataclasses import replace

from benchmarks import data
from benchmarks.measure import OUT, in_turns, inside, recordmill, steps
from benchmarks.results import Result, costs, versus

SERVED = data.FOLDER / "served"
VALUES = 20_000_000


def _fitted(job=lambda own: own):
    """Runs `criteo.yaml`, and returns the log that it read."""
    source = data.clicks(1_000_000)
    paths = ["--set", f"input={source}", "--set", f"output={SERVED}"]
    job(recordmill("run", "criteo", *paths, out=SERVED)).run()
    return source


def serving():
    source = _fitted()
    forms = [("run", 1), ("dicts", 1), ("dicts", 500), ("arrow", 1), ("arrow", 500)]
    jobs = (inside("requests_of.py", SERVED / "train", source, OUT, *form) for form in forms)
    run, one, many, one_in_arrow, many_in_arrow = (1000 * cost.wall for cost in in_turns(*jobs))
    yield versus("One Criteo row served", one, run, "`recordmill.run` on it", unit="ms")
    yield costs("500 rows against one, as dicts", many, one, "ms")
    yield costs("500 rows against one, as Arrow tables", many_in_arrow, one_in_arrow, "ms")
    shutil.rmtree(SERVED)


def serving_beside():
    """Beside the checkout that `OTHER_CHECKOUT` names, which has its kernels built in place."""
    if not (checkout := os.environ.get("OTHER_CHECKOUT")):
        return
    if not os.path.isfile(f"{checkout}/recordmill/__init__.py"):
        raise SystemExit(f"OTHER_CHECKOUT is {checkout}, which is no checkout of recordmill.")

    def there(job):
        return replace(job, command=["/usr/bin/env", f"PYTHONPATH={checkout}", *job.command])

    # Both serve what the other one wrote, since it may not read a later dataset.
    source = _fitted(there)
    for form, name in {"dicts": "dicts", "arrow": "an Arrow table"}.items():
        for rows in (1, 500):
            job = inside("requests_of.py", SERVED / "train", source, OUT, form, rows)
            ours, theirs = (1000 * cost.wall for cost in in_turns(job, there(job)))
            what = f"Serving `criteo.yaml`: {rows} {'rows' if rows > 1 else 'row'} as {name}"
            yield versus(what, ours, theirs, "the other checkout", unit="ms")
    shutil.rmtree(SERVED)


def large_vocabulary():
    ids = {"type": "read_csv", "path": data.distinct_ids(VALUES), "schema": {"id": "string"}}
    for form in ("json", "parquet"):
        path = data.FOLDER / f"vocabulary.{form}"
        fit = {"type": "vocabulary", "columns": "id", "fit_on": "read_csv", "path": path}
        cost = steps(ids, fit, write={"serve_from": "read_csv"}).run()
        path.unlink()
        yield Result(
            f"20 million values in a `.{form}` vocabulary, fitted and applied", _took(cost)
        )
        load = inside("library.py", "serve", OUT, json.dumps({"id": "unseen"}), out=SERVED)
        yield Result("The same, loaded and asked for one id", _took(*in_turns(load)))


def partitions():
    def job(count):
        source = {"type": "read_parquet", "path": data.events(VALUES, 0)}
        folder = {"type": "derive", "columns": {"part": f"item % {count}"}}
        return steps(source, folder, to="parquet", write={"partition_by": "part"})

    few, many = in_turns(job(100), job(10_000), repeats=1)
    yield Result("20 million rows into 100 partitions", _took(few))
    yield Result("The same into 10,000", _took(many))


def _took(cost):
    return f"{cost.wall:.1f} s, {cost.megabytes:.0f} MB"


CASES = [serving, serving_beside, large_vocabulary, partitions]
