"""The rules against leaks, for windows, sequences, periods and splits by time."""

import re

import pytest

from tests.docs.in_process import run
from tests.engine.logical.leaks.test_refusals import BY_CHANCE, LABEL, SHARES, Config, named
from tests.support.workbench import values

BY_USER = named("parts", "split", fractions=SHARES, key="user")
BY_TIME = named("parts", "split", time="t", at={"eval": 60})
BY_CLOCK = named("parts", "split", time="ts", at={"eval": "2026-03-03 12:00:00"})
LAST = named("parts", "split", last={"eval": 1}, rest="train", key="user", order_by="t")
LABELLED = LABEL | {"complete_until": "2027-01-01"}
SESSIONS = named("past", "sessionize", key="user", time="t", gap=5)
PERIODS = named("periods", "resample", key="user", time="t", every=2, columns={"x": "sum(x)"})
SEQUENCES = named("past", "sequences", key="user", order_by="t", columns="x", length=2)
SCALE = named("past", "scale", columns="x", key="user")
ACROSS, FUTURE = "history_across_parts", "future_values"


def window(text, order_by="t"):
    return named("past", "window", key="user", order_by=order_by, columns={"new": text})


SOON = window("sum(x) over (range between current row and 12 following)")
ACCEPTED = {
    "lag, by key": [window("lag(x)"), BY_USER],
    "lag, by time": [window("lag(x)"), BY_TIME],
    "lag below a split by time": [BY_TIME, window("lag(x)")],
    "lag, last rows": [window("lag(x)"), LAST],
    "lag, last rows by the same ties": [
        window("lag(x)", ["t", "id"]),
        LAST | {"order_by": ["t", "id"]},
    ],
    "lead, by key": [window("lead(x)"), BY_USER],
    "a bounded frame, by time": [SOON, BY_TIME],
    "lead over periods, by time": [PERIODS, window("lead(x, 2)"), BY_TIME],
    "last periods": [PERIODS | {"fill": "previous"}, LAST],
    "sessions, by session": [SESSIONS, BY_USER | {"key": ["user", "session"]}],
    "sequences of sessions, by chance": [
        SESSIONS | {"name": "sessions", "gap": 11},
        SEQUENCES | {"key": ["user", "session"]},
        BY_CHANCE,
    ],
    "sequences, by chance": [SEQUENCES | {"horizon": 2}, BY_CHANCE],
    "sequences, last rows": [SEQUENCES, LAST],
    "sequences below a split by time": [BY_TIME, SEQUENCES | {"horizon": 2}],
    "a scale by the split's key": [SCALE, BY_USER],
    "stratified keys": [window("lag(x)"), BY_USER | {"stratify": "item"}],
}
REFUSED = {
    "lag, by chance": ([window("lag(x)"), BY_CHANCE], ACROSS, "Split with `key: user`"),
    "lag below a split by chance": ([BY_CHANCE, window("lag(x)")], ACROSS, "`key: user`"),
    "lag in another order": ([window("lag(x)", "x"), BY_TIME], ACROSS, "`key: user`"),
    "lag in a falling order": ([window("lag(x)", "t desc"), BY_TIME], ACROSS, "with no bound"),
    "lead, by time": ([window("lead(x)"), BY_TIME], ACROSS, "looks ahead with no bound"),
    "a column made of a lead": (
        [
            window("") | {"columns": {"a": "lead(x)", "b": "a + 1"}},
            named("less", "select", drop="a"),
            BY_TIME,
        ],
        ACROSS,
        "'b'.*with no bound",
    ),
    "a total, last rows": ([window("sum(x) over ()"), LAST], ACROSS, "with no bound"),
    "ties, last rows": ([window("sum(x) over (range 5 preceding)"), LAST], ACROSS, "`key: user`"),
    "other ties": ([window("lag(x)"), LAST | {"order_by": ["t", "id"]}], ACROSS, "`key: user`"),
    "a short embargo": ([SOON, BY_TIME | {"embargo": 11}], ACROSS, "`embargo: 12`"),
    "lead over some periods": (
        [PERIODS, named("some", "filter", where="x > 0"), window("lead(x)"), BY_TIME],
        ACROSS,
        "with no bound",
    ),
    "sessions, by chance": ([SESSIONS, BY_CHANCE], ACROSS, "`key: user`"),
    "a horizon, last rows": ([SEQUENCES | {"horizon": 2}, LAST], ACROSS, "with no bound"),
    "one sequence, by chance": ([SEQUENCES | {"key": None}, BY_CHANCE], ACROSS, "its time|where"),
    "lag of a label": ([LABELLED, window("lag(label)", "ts")], FUTURE, "by 2h. Use `history`"),
    "a list of labels": ([LABELLED, SEQUENCES | {"columns": "label"}], FUTURE, "Use `history`"),
    "history of a lead": (
        [
            window("lead(x)") | {"name": "w"},
            named("past", "history", time="t", columns={"n": "sum(new)"}),
        ],
        FUTURE,
        "after any time",
    ),
    "history from whole periods": (
        [
            PERIODS,
            named("past", "history", input="rows", time="t", columns={"n": "sum(x)"})
            | {"from": "periods"},
        ],
        FUTURE,
        "holds a whole period",
    ),
    "a window over an embargo": (
        [BY_TIME | {"embargo": 3}, window("lag(x)")],
        "parts_differ",
        "gap",
    ),
    "a scale by another key": ([SCALE | {"key": "item"}, BY_USER], "fit_on_held_out", "Move it"),
    "impute above a split": (
        [named("past", "impute", columns="x"), BY_USER],
        "fit_on_held_out",
        "Move",
    ),
}


@pytest.mark.parametrize("steps", ACCEPTED.values(), ids=ACCEPTED)
def test_what_does_not_leak_is_accepted(job, steps):
    assert len(Config(job, steps).run().outputs) == 2


@pytest.mark.parametrize(("steps", "rule", "mend"), REFUSED.values(), ids=REFUSED)
def test_what_leaks_is_refused_at_its_line(job, steps, rule, mend):
    config = Config(job, steps)
    error = config.refusal()
    assert error.line == 2 + config.steps.index(config["past"])
    assert re.search(f"({mend}).*`allow_leak: {rule}` on 'past'", error.reason), error.reason


@pytest.mark.parametrize(
    ("steps", "last"),
    [
        ([BY_CLOCK], 59),
        ([LABELLED, BY_CLOCK], 57),
        ([BY_CLOCK, LABELLED | {"input": ["parts", "clicks"]}], 57),
        ([LABELLED, BY_CLOCK | {"embargo": 0}], 59),
        ([SOON, BY_TIME], 47),
    ],
)
def test_by_default_an_embargo_is_as_long_as_the_columns_look_ahead(job, steps, last):
    Config(job, steps).run()
    assert max(values("out/train")) == last and min(values("out/eval")) == 60


def test_a_history_from_another_step_waits_for_its_labels(job):
    past = named("past", "history", input="rows", time="ts", columns={"n": "count(label)"})
    Config(job, [LABELLED, past | {"from": "labelled"}]).run()
    assert values("out", "n")[:6] == [0, 0, 0, 1, 2, 3]


def test_plan_marks_what_looks_ahead_and_what_it_cannot_vouch_for(job):
    query = named("opaque", "sql", query="select new, x + 1 as y from input")
    Config(job, [SOON, query]).run()
    printed = run("plan", "job.yaml")[1]
    assert re.search(r"new: .*looks ahead by 12; not vouched for, since 'opaque'", printed)
