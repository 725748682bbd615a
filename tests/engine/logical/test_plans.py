"""Both plans can be printed and compared."""

import pytest

from recordmill import ConfigError
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.job_plan import plan_job
from recordmill.transforms.rows.derive import Derive

WRITE = {"type": "write_parquet", "path": "out"}


def planned(*steps, **top):
    return plan_job(load_config({"steps": [*steps, WRITE], **top}))


@pytest.fixture
def views(job):
    return job.parquet("views.parquet", user=[1, 1, 2], t=[1, 5, 2], item=list("abc"), y=[0, 1, 1])


def test_the_logical_plan_shows_each_steps_facts(job, views):
    clicks = job.parquet("clicks.parquet", user=[1], t=[2], spent=[3.0], unused=[0])
    join = {"type": "join", "input": ["views", "clicks"], "key": "user", "how": "left"}
    join |= {"time": "t", "match": "after", "within": 30}
    keep = {"type": "select", "columns": [{"label": "spent"}]}
    text = str(planned(views | {"name": "views"}, clicks | {"name": "clicks"}, join, keep).logical)
    assert "reads 1 split(s): user int64, t int64, spent float64\n" in text
    assert "  ids kept; count same; depends on row\n" in text
    assert "  spent: copied from clicks.spent; looks ahead by 30\n" in text
    assert "  label: copied from join.spent\n" in text


def test_the_physical_plan_shows_each_operator(views):
    steps = views, {"type": "select", "columns": ["t"]}, {"type": "sort", "by": "t"}
    assert str(planned(*steps).physical).splitlines() == [
        "1. read_parquet: scan 1 split(s) [t]",
        "2. select: map <- 1 [t]",
        "3. sort: spill <- 2 [t]",
        "4. sort: exchange by sampled ranges of t <- 3 [t]",
        "5. write_parquet: write <- 4 [t]",
    ]


def test_plans_are_equal_if_they_do_the_same(job, views):
    def plans(where="t > 1", **top):
        made = planned(views, {"type": "filter", "where": where}, **top)
        return made.logical, made.physical

    first = plans()
    assert first == plans()
    for other in (plans("t > 2"), plans(seed=1)):
        assert other[0] != first[0] and other[1] != first[1]
    job.parquet("views.parquet", user=[1], t=[1], item=["a"], y=[0])
    assert plans()[0] != first[0]


def test_a_step_is_bound_once(job, monkeypatch):
    (job.folder / "in.jsonl").write_text('{"x": 1, "meta": {"a": 1}}\n')
    calls, bind = [], Derive.bind
    monkeypatch.setattr(Derive, "bind", lambda *given: calls.append(1) or bind(*given))
    job.through(
        {"type": "read_jsonl", "path": "in.jsonl"}, {"type": "derive", "columns": {"y": "x"}}
    )
    assert len(calls) == 1


@pytest.mark.parametrize(
    "between",
    [
        {"type": "history", "key": "user", "time": "t", "columns": {"seen": "count(*)"}},
        {"type": "row_number"},
        {"type": "negatives", "column": "item"},
    ],
    ids=lambda step: step["type"],
)
def test_target_encode_below_a_step_that_keeps_its_rows(job, between):
    rows = {"user": [n % 7 for n in range(60)], "t": range(60), "y": [n % 3 for n in range(60)]}
    reader = job.parquet(item=[str(n % 5) for n in range(60)], **rows)
    encode = {"type": "target_encode", "columns": "user", "target": "y", "fit_on": "read_parquet"}
    below, direct = (
        job.table(reader, *steps, encode).sort_by("t")["user"] for steps in ([between], [])
    )
    assert below == direct


def test_but_not_below_one_that_makes_new_rows(job):
    reader = job.parquet(user=[1, 2], y=[0, 1], items=[[1], [2, 3]])
    encode = {"type": "target_encode", "columns": "user", "target": "y", "fit_on": "read_parquet"}
    with pytest.raises(ConfigError, match="makes new rows"):
        planned(reader, {"type": "explode", "columns": "items"}, encode)
