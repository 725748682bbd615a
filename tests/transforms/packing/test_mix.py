from collections import Counter

import numpy as np
import pytest

from recordmill import ConfigError, DataError

SIZES = {"web": 20_000, "code": 600, "books": 3000}


@pytest.fixture
def mixed(job):
    draw = np.random.default_rng(0)
    readers = [
        job.csv(
            f"{name}.csv", 30_000, id=range(rows), tokens=draw.lognormal(5, 1, rows).astype(int)
        )
        | {"name": name}
        for name, rows in SIZES.items()
    ]
    step = {"type": "mix", "input": list(SIZES), "source_column": "source"}
    step["weights"] = {"books": 2, "web": 5, "code": 3}
    return lambda *more, **options: job.table(*readers, step | options, *more).to_pylist()


def appearances(rows, source):
    return Counter(row["id"] for row in rows if row["source"] == source)


@pytest.mark.slow
@pytest.mark.parametrize("total", [None, 400_000, 4_000_000])
def test_shares_hold_and_a_source_is_used_up_before_it_repeats(job, mixed, total):
    rows = mixed(measure="tokens", total=total)
    amounts = {name: sum(row["tokens"] for row in rows if row["source"] == name) for name in SIZES}
    total = total or sum(amounts.values())
    assert amounts == pytest.approx(
        {"web": 0.5 * total, "code": 0.3 * total, "books": 0.2 * total}, rel=0.01
    )
    for name, size in SIZES.items():
        counts = appearances(rows, name)
        each = [counts[id] for id in range(size)]
        assert max(each) - min(each) <= 1
    step = job.summary.steps[3]
    assert {name: own["taken"] for name, own in step["sources"].items()} == amounts
    assert len(rows) == sum(SIZES.values()) - job.summary.rows_filtered + step.get(
        "rows_repeated", 0
    )
    assert len({row["source"] for row in rows[:50]}) == 3


@pytest.mark.slow
def test_without_a_total_the_scarcest_source_decides(mixed):
    assert set(appearances(mixed(), "code").values()) == {1}
    rows = mixed(max_repeats=2, shuffle=False)
    assert set(appearances(rows, "code").values()) == {3}
    assert len(rows) == pytest.approx(6000, rel=0.01) and rows[0]["source"] == "web"
    assert not appearances(mixed(weights={"web": 1, "code": 0, "books": 1}), "code")


@pytest.mark.slow
def test_a_repeat_is_a_new_row(mixed):
    rows = mixed({"type": "sample", "fraction": 0.5}, total=8000)
    assert set(appearances(rows, "code").values()) == {1, 2, 3, 4}


@pytest.mark.slow
def test_refusals(mixed):
    with pytest.raises(DataError, match="repeat 'code' more than 1 times.*lower `total` to 4,000"):
        mixed(total=5000, max_repeats=1)
    with pytest.raises(DataError, match="null, negative or infinite"):
        mixed(measure="tokens - 50")
    with pytest.raises(ConfigError, match="Did you mean 'code'"):
        mixed(weights={"web": 1, "cod": 1, "books": 1})
    with pytest.raises(ConfigError, match="should have one for 'books'"):
        mixed(weights={"web": 1, "code": 1})
