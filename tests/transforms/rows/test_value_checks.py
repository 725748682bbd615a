import numpy as np
import pyarrow as pa
import pytest

from recordmill import ConfigError, DataError
from recordmill.pipelines.report.drift import drift_of
from recordmill.pipelines.report.profile import profile_of
from tests.support.workbench import contents, values


def day(job, seed, scale=1, rate=0.2, words=20, rows=6000):
    random = np.random.default_rng(seed)
    return job.csv(
        split_bytes=50_000,
        price=random.lognormal(size=rows) * scale,
        label=(random.random(rows) < rate).tolist(),
        word=[f"secret{n}" for n in random.integers(words, size=rows)],
    )


def check(like, limit=0.05):
    rules = {"*": {"max_drift": limit}}
    return {"type": "check", "like": str(like), "like_required": False, "columns": rules}


@pytest.mark.slow
@pytest.mark.parametrize("kept", [True, False])
def test_drift_is_the_reports_measure(job, kept):
    first = job.through(day(job, 0), *([check("none")] if kept else []))
    job.through(day(job, 1), check(first))
    changed = day(job, 2, scale=1.5, rate=0, words=5)
    second = job.through(changed, check(first, 1))
    profiles = [profile_of(str(path)) for path in (first, second)]
    for name, drift in job.summary.steps[1]["drift"].items():
        shown = drift_of([own.columns[name] for own in profiles], [6000, 6000]).distance
        assert drift > 0.1 and drift == pytest.approx(shown, abs=0.005)
    with pytest.raises(DataError, match="'price' has a drift.*'label' has a drift.*'word' has a"):
        job.through(changed, check(first))


@pytest.mark.slow
def test_statistics_are_of_the_rows_at_the_check_and_hold_no_text(job):
    later = {"type": "hash", "columns": "word", "buckets": 9}, {"type": "sample", "fraction": 0.5}
    first = job.through(day(job, 0), check("none"), *later)
    assert not any(b"secret" in content for content in contents(first).values())
    job.through(day(job, 0), check(first, 0) | {"max_row_change": 0}, *later)
    next((first / "_statistics").iterdir()).write_text("{}")
    with pytest.raises(DataError, match="_statistics.*manifest lists"):
        job.through(day(job, 0), check(first))


@pytest.mark.slow
def test_one_partition_of_a_larger_write_is_compared_by_its_own_rows(job):
    reader = job.parquet(part=["a", "a", "b"], x=[1, 1, 50])
    step = check("none", 0) | {"columns": {"x": {"max_drift": 0}}}
    first = job.through(reader, step, write={"partition_by": "part"})
    step |= {"like": str(first / "part=a"), "max_row_change": 0}
    job.through(job.parquet(part=["c", "c"], x=[1, 1]), step)
    with pytest.raises(DataError, match="'x' has a drift of 1"):
        job.through(job.parquet(part=["c", "c"], x=[50, 50]), step)


@pytest.mark.slow
def test_a_column_that_became_null_has_drifted(job):
    first = job.through(job.parquet(x=[1, 2]), check("none"))
    with pytest.raises(DataError, match="drift of 1"):
        job.through(job.parquet(x=pa.nulls(2, pa.int64())), check(first))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "mean"),
    [([1, None, 4], 2.5), ([True, False, None], 0.5), ([[1.0, float("nan")], None, [2.0]], 1.5)],
)
def test_means(job, column, mean):
    def bounded(low, high):
        rule = {"x": {"min_mean": low, "max_mean": high}}
        return job.through(job.parquet(x=column), {"type": "check", "columns": rule})

    bounded(mean, mean)
    assert job.summary.steps[1]["means"] == {"x": mean}
    for low, high, fault in [(mean + 0.01, None, "below"), (None, mean - 0.01, "above")]:
        with pytest.raises(DataError, match=f"has a mean of {mean}, {fault}"):
            bounded(low, high)


@pytest.mark.slow
def test_unique(job):
    reader = job.csv(split_bytes=500, id=range(900), n=[*range(898), 17, 5], same=[1] * 900)
    assert values(job.through(reader, {"type": "check", "unique": ["id", "same"]})) == [*range(900)]
    with pytest.raises(DataError, match=r"2 row\(s\) repeat .* such as n = 17, same = 1"):
        job.through(
            reader, {"type": "check", "unique": ["n", "same"]}, {"type": "limit", "rows": 1}
        )


@pytest.mark.parametrize(
    ("rule", "message"), [({"max_drift": 0.1}, "needs `like`"), ({"min_mean": 0}, "has no mean")]
)
def test_bad_rules(job, rule, message):
    with pytest.raises(ConfigError, match=message):
        job.through(job.parquet(x=["a"]), {"type": "check", "columns": {"x": rule}})
