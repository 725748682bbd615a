import pytest

from recordmill import DataError
from tests.support.workbench import contents, values


@pytest.fixture
def reader(job):
    return job.csv(id=range(10), x=[0.5] * 8 + [None, 7.0], tag=["a", "b"] * 5, split_bytes=30)


@pytest.mark.slow
def test_a_check_that_holds_passes_the_rows_on(job, reader):
    rules = {"x": {"max_null_rate": 0.1, "min": 0.5, "max": 7}, "tag": {"allowed": ["a", "b"]}}
    check = {"type": "check", "min_rows": 10, "max_rows": 10, "columns": rules}
    assert values(job.through(reader, check)) == list(range(10))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"min_rows": 11}, "10 rows, fewer than 11"),
        ({"max_rows": 9}, "10 rows, more than 9"),
        ({"columns": {"x": {"max_null_rate": 0}}}, "'x' has a null rate of 0.1"),
        (
            {"columns": {"id": {"min": 1.5}, "x": {"max": 1}}},
            "2 value.s. below 1.5.*1 value.s. above 1",
        ),
        ({"columns": {"tag": {"allowed": ["a"]}}}, "'tag' has 5 value.s. not allowed"),
        ({"like": "yesterday"}, "no dataset at"),
    ],
)
def test_a_failed_check_publishes_nothing(job, reader, check, message):
    fitted = {"type": "scale", "columns": "id", "fit_on": "check", "path": "scale.json"}
    with pytest.raises(DataError, match=message):
        job.through(reader, {"type": "check", **check}, fitted)
    assert set(contents(job.folder)) == {"in.csv"}


@pytest.mark.slow
def test_comparison_with_an_earlier_dataset(job, reader):
    like = {"type": "check", "like": str(job.through(reader)), "max_row_change": 0.2}
    job.through(reader, {"type": "filter", "where": "id < 8"}, like)
    with pytest.raises(DataError, match="7 rows against 10"):
        job.through(reader, {"type": "filter", "where": "id < 7"}, like)
    with pytest.raises(DataError, match="'id' is string here and int64"):
        job.through(reader, {"type": "cast", "columns": {"id": "string"}}, like)
    job.through(reader, like | {"like": "nowhere", "like_required": False})
    assert "no dataset at" in job.summary.warnings[0]


def test_a_drift_that_cannot_be_compared_fails_the_check(job):
    reader = job.parquet(x=[1, 2], y=[3, 4])
    earlier = job.through(reader, {"type": "check", "columns": {"x": {"min_mean": 0}}})
    check = {"type": "check", "like": str(earlier), "columns": {"y": {"max_drift": 0.1}}}
    with pytest.raises(DataError, match="no statistics of 'y'.*like_required"):
        job.through(reader, check)
    job.through(reader, check | {"like_required": False})
    assert "drift was not checked" in job.summary.warnings[0]
