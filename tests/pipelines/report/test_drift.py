import numpy as np
import pyarrow as pa
import pytest

from recordmill.pipelines.report.drift import drift_of
from recordmill.pipelines.report.profile import ColumnProfile


def drift(*columns):
    arrays = [pa.array(values) for values in columns]
    profiles = [ColumnProfile(values.type) for values in arrays]
    for profile, values in zip(profiles, arrays, strict=True):
        profile.add(values)
    return drift_of(profiles, list(map(len, arrays)))


KINDS = {
    "numbers": lambda random, rows: random.normal(size=rows).tolist(),
    "ids": lambda _, rows: [f"id{row}" for row in range(rows)],
    "categories": lambda random, rows: random.zipf(1.5, rows).astype(str).tolist(),
    "nulls": lambda random, rows: [x if x > 0 else None for x in random.normal(size=rows)],
    "lists": lambda random, rows: [[x] * 30 for x in random.normal(size=rows)],
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("held_out", [3, 20, 100])
def test_a_random_split_shows_no_drift(kind, held_out):
    values = KINDS[kind](np.random.default_rng(held_out), 5 * held_out)
    assert drift(values[held_out:], values[:held_out]).level == "little"


def test_real_drift_shows():
    random = np.random.default_rng(0)
    usual = random.normal(size=20_000)
    assert drift(usual, random.normal(0.2, size=5000)).level == "some"
    assert drift(usual, random.normal(0.2, size=5000), usual[:3]).level == "some"
    assert drift(usual[:300], random.normal(2, size=50)).level == "much"
    assert drift(usual[:300], [None] * 20).level == "much"
    assert drift(["a", "b"] * 100, ["a"] * 40).level == "much"
    assert drift([1, 2], ["1", "2"]).level == "much"


def test_inferred_types_and_empty_datasets_are_no_drift():
    assert drift([1.0, 2.0] * 50 + [2.5], [1, 2] * 5).level == "little"
    assert drift([None] * 99 + ["a"], [None] * 10).level == "little"
    assert drift([1, 2] * 50, []).distance == 0
