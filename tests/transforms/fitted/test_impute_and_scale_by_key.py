import datetime
import json
import math
import statistics
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from tests.support.events import KEYS, SETTINGS, events, grouped, run

FILLED = st.builds(events, st.sampled_from([260, 121, 30]), st.integers(0, 9))
METHODS = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "most_frequent": lambda known: min(Counter(known).items(), key=lambda p: (-p[1], p[0]))[0],
}


@pytest.mark.slow
@settings(max_examples=12)
@given(a=FILLED, b=FILLED, method=st.sampled_from(list(METHODS)), **SETTINGS)
def test_impute_equals_the_model(a, b, method, limits, workers):
    names = ["item", "x", *(["name", "kind", "user", "at"] if method == "most_frequent" else [])]
    step = {"type": "impute", "input": "a", "fit_on": "b", "columns": names, "method": method}
    found, _ = run([step | {"indicator": True}], limits, workers, a=a, b=b)
    for name in names:
        fill = METHODS[method](b[name].drop_null().to_pylist())
        fill, old = pytest.approx(fill) if method == "mean" else fill, a[name].to_pylist()
        assert [row[name] for row in found] == [fill if one is None else one for one in old]
        assert [row[f"{name}_missing"] for row in found] == [one is None for one in old]


def test_impute_fills_nan_and_the_items_of_lists_and_keeps_float32(job):
    x = pa.array([1, math.nan, 4, None], pa.float32())
    rows = job.parquet(x=x, lists=[[1, None], None, [2], []], meta=[{"a": 3}, {"a": None}] * 2)
    table = job.table(
        rows, {"type": "impute", "columns": ["x", "lists", "meta.a"], "method": "median"}
    )
    assert table.schema.field("x").type == pa.float32()
    assert table.to_pydict() == {
        "x": [1, 2.5, 4, 2.5],
        "lists": [[1, 1.5], None, [2], []],
        "meta": [{"a": 3}] * 4,
    }


def test_impute_says_what_it_cannot_do(job):
    with pytest.raises(ConfigError, match="has no mean. Use `method: most_frequent`"):
        job.table(job.parquet(x=["a"]), {"type": "impute", "columns": "x"})
    for method in METHODS:
        with pytest.raises(DataError, match="column 'x'.*no value to fit on"):
            step = {"type": "impute", "columns": "x", "method": method}
            job.table(job.parquet(x=pa.nulls(2, pa.int64())), step)


@pytest.mark.slow
@settings(max_examples=12)
@given(a=FILLED, b=FILLED, key=st.sampled_from(KEYS), is_z=st.booleans(), **SETTINGS)
def test_scale_by_key_equals_the_model(a, b, key, is_z, limits, workers):
    step = {"type": "scale", "input": "a", "fit_on": "b", "columns": ["item", "x"], "key": key}
    found, _ = run([step | {"method": "z_score" if is_z else "min_max"}], limits, workers, a=a, b=b)
    groups = grouped(b, key, lambda row: 0)
    for row, old in zip(found, a.to_pylist(), strict=True):
        for name in ("item", "x"):
            own = groups.get(tuple(old[n] for n in key), [])
            known = [o[name] for o in own if o[name] is not None] or b[name].drop_null().to_pylist()
            low, width = min(known), max(known) - min(known)
            if is_z:
                low, width = statistics.fmean(known), statistics.pstdev(known)
            wanted = None if old[name] is None else (old[name] - low) / (width or 1)
            assert row[name] == pytest.approx(wanted, abs=1e-5)


def test_keys_that_look_alike_stay_apart(job):
    rows = job.parquet(a=["x|", "x", None, "\\N"], b=["y", "|y", "y", "y"], x=[1, 2, 3, 4])
    table = job.table(rows, {"type": "scale", "columns": "x", "key": ["a", "b"]})
    assert table["x"].to_pylist() == [0, 0, 0, 0]


def test_files_are_applied_and_served_as_they_were_fitted(job):
    day = datetime.date(2026, 1, 1)
    rows = job.parquet(day=[day, day, None], x=[1, 3, None], city=["a", None, "a"]) | {
        "name": "rows"
    }
    fits = [
        {"type": "impute", "columns": "city", "method": "most_frequent", "path": "city.json"},
        {"type": "impute", "columns": "x", "indicator": True, "path": "x.json"},
        {"type": "scale", "columns": "x", "key": ["city", "day"], "path": "scale.json"},
    ]
    out = job.through(
        rows, *(fit | {"fit_on": "rows"} for fit in fits), write={"serve_from": "rows"}
    )
    wanted = recordmill.open_dataset(out).to_arrow().to_pylist()
    assert [row["x"] for row in wanted] == [-1, 1, 0]
    applying = ({n: fit[n] for n in fit.keys() & {"type", "path", "indicator"}} for fit in fits)
    assert job.table(rows, *applying).to_pylist() == wanted
    requests = [{"day": day, "x": 3, "city": None}, {"day": None, "x": None, "city": "a"}]
    served = recordmill.load_transform(out)(requests)
    assert [(r["x"], r["city"], r["x_missing"]) for r in served] == [
        (1, "a", False),
        (0, "a", True),
    ]
    assert json.loads(Path("scale.json").read_text())["format_version"] == 3
