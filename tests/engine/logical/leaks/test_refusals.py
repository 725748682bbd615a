"""Each refusal names its line, and the job runs once its advice has been followed."""

import datetime
import json
import re

import pytest
from ruamel.yaml import YAML

import recordmill
from recordmill.errors import ConfigError, RecordmillError
from tests.support.workbench import manifest

START = datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)
ROWS = 90
SHARES = {"train": 0.7, "eval": 0.3}


def named(name, kind, **options):
    return {"type": kind, "name": name, **options}


BY_CHANCE = named("parts", "split", fractions=SHARES)
SCALE = named("scaled", "scale", columns="x")
HISTORY = named("past", "history", key="user", time="t", columns={"seen": "sum(x)"})
LABEL = named(
    "labelled", "join", input=["rows", "clicks"], key="id", how="left", time="ts", matched="label"
) | {"match": "after", "within": "2h"}
CLICKED = named(
    "past", "history", key="user", time="ts", columns={"n": {"value": "sum(label::int)"}}
)
DAILY = [
    named("dated", "derive", columns={"day": "ts::date"}),
    named("daily", "group_by", key=["item", "day"], columns={"rate": "avg(x)"}),
    named("joined", "join", input=["rows", "daily"], key="item", how="left", time={"ts": "day"}),
]


class Config:
    """Steps by name, in a file that has one on each line."""

    def __init__(self, job, steps):
        numbers = range(ROWS)
        times = [START + datetime.timedelta(hours=n) for n in numbers]
        rows = job.parquet(
            id=numbers,
            user=[n % 11 for n in numbers],
            item=[n % 7 for n in numbers],
            t=numbers,
            ts=times,
            x=[n % 13 + 1.0 for n in numbers],
            input_ids=[[n] * 5 for n in numbers],
        )
        clicks = job.parquet("clicks.parquet", id=numbers[::2], ts=times[::2])
        readers = [clicks | {"name": "clicks"}] * ("clicks" in json.dumps(steps))
        self.steps = [*readers, rows | {"name": "rows"}, *json.loads(json.dumps(steps))]
        if not self.steps[-1]["type"].startswith("write"):
            self.steps.append(named("write", "write_parquet", path="out"))

    def __getitem__(self, name):
        return next(step for step in self.steps if step["name"] == name)

    def move(self, name, where, other):
        self.steps.remove(step := self[name])
        self.steps.insert(self.steps.index(self[other]) + (where == "below"), step)

    def run(self):
        with open("job.yaml", "w") as file:
            print("steps:", *(f"- {json.dumps(step)}" for step in self.steps), sep="\n", file=file)
        return recordmill.run("job.yaml", workers=1)

    def refusal(self):
        with pytest.raises(RecordmillError) as refused:
            self.run()
        return refused.value


def line(error, key):
    """The line that the message gives to paste."""
    return YAML(typ="safe").load(re.search(rf"`({key}: [^`]+)`", error.reason)[1])


def pasting(key, into):
    return lambda config, error: config[into].update(line(error, key))


def moving_above(config, error):
    config.move(*re.search(r"Move '(\w+)' (above) '(\w+)'", error.reason).groups())


def fitting_below(config, error):
    config.move("scaled", *re.search(r"Move it (below) '(\w+)'", error.reason).groups())
    assert ("`fit_on:" in error.reason) == ("fit_on" in config["scaled"])
    if "fit_on" in config["scaled"]:
        config["scaled"].update(line(error, "fit_on"))


def aggregating_train(config, error):
    assert "Split first" in error.reason and "Join that to 'parts'" in error.reason
    config.move("parts", "below", "rows")
    config["means"].update(line(error, "input"))
    config["joined"]["input"] = ["parts", "means"]


def splitting_by_time(config, error):
    assert "`where: {train: t < ..., eval: otherwise}`" in error.reason
    del config["parts"]["fractions"]
    config["parts"]["where"] = {"train": "t < 60", "eval": "otherwise"}


def removing_only(config, error):
    del config[re.search(r"Remove `only` from '(\w+)'", error.reason)[1]]["only"]


def one_chain(config, error):
    config["scaled"].update(line(error, "input"))
    del config.steps[-2:]


def without_fit_on(config, error):
    assert "leave out `fit_on`" in error.reason
    del config["scaled"]["fit_on"]


def with_delay(config, error):
    config["past"]["columns"]["n"].update(line(error, "delay"))


def with_a_bound(config, error):
    assert "a `within`" in error.reason
    config["labelled"].update(within="2h", unfinished="drop")


def at_the_periods_end(config, error):
    ends = named("ends", "derive", columns=line(error, "day"))
    config.steps.insert(config.steps.index(config["joined"]), ends)
    config["joined"]["input"][1] = "ends"


def drawing_in_one_chain(config, error):
    assert "one chain below 'parts', and set `only`" in error.reason
    config["hashed"]["input"] = "parts"
    config["drawn"]["only"] = "train"


REFUSALS = {
    "a fit above a split": ([SCALE, BY_CHANCE], "fit_on_held_out", "scaled", fitting_below),
    "a saved fit above a split": (
        [SCALE | {"fit_on": "rows", "path": "scale.json"}, BY_CHANCE],
        "fit_on_held_out",
        "scaled",
        fitting_below,
    ),
    "a fit on all rows": (
        [BY_CHANCE, SCALE | {"fit_on": "rows"}],
        "fit_on_held_out",
        "scaled",
        pasting("fit_on", "scaled"),
    ),
    "an aggregate": (
        [
            named("means", "group_by", key="item", columns={"mean": "avg(x)"}),
            named("joined", "join", input=["rows", "means"], key="item", how="left"),
            BY_CHANCE,
        ],
        "fit_on_held_out",
        "means",
        aggregating_train,
    ),
    "a history, mended by key": (
        [HISTORY, BY_CHANCE],
        "history_across_parts",
        "past",
        pasting("key", "parts"),
    ),
    "a history, mended by time": (
        [BY_CHANCE, HISTORY],
        "history_across_parts",
        "past",
        splitting_by_time,
    ),
    "packs": ([named("packs", "pack", length=8), BY_CHANCE], "cut_rows", "parts", moving_above),
    "exact parts of items": (
        [named("items", "explode", columns="input_ids"), BY_CHANCE | {"stratify": "item"}],
        "cut_rows",
        "parts",
        moving_above,
    ),
    "a change of one part": (
        [BY_CHANCE, named("logged", "derive", only="train", columns={"x": "ln(x)"})],
        "parts_differ",
        "parts",
        removing_only,
    ),
    "a fit for each part": (
        [
            BY_CHANCE,
            SCALE | {"input": "parts.train"},
            named("write", "write_parquet", path="out"),
            named("other", "scale", input="parts.eval", columns="x"),
            named("write_other", "write_parquet", path="other"),
        ],
        "parts_differ",
        "parts",
        one_chain,
    ),
    "a fit on other values": (
        [
            named("logged", "derive", columns={"x": "ln(x)"}),
            SCALE | {"input": "rows", "fit_on": "logged"},
        ]
        + [named("write_logged", "write_parquet", input="logged", path="logged")]
        + [named("write", "write_parquet", input="scaled", path="out")],
        "parts_differ",
        "scaled",
        without_fit_on,
    ),
    "negatives of one part's own ids": (
        [
            BY_CHANCE,
            named("hashed", "hash", input="parts.train", columns="item", buckets=99),
            named("drawn", "negatives", column="item", exclude_seen_by="user"),
        ],
        "parts_differ",
        "drawn",
        drawing_in_one_chain,
    ),
    "a short delay": (
        [
            LABEL | {"unfinished": "drop"},
            CLICKED | {"columns": {"n": {"value": "sum(label::int)", "delay": "1h"}}},
        ],
        "future_values",
        "past",
        with_delay,
    ),
    "a label with no bound": (
        [LABEL | {"within": None}, CLICKED],
        "future_values",
        "past",
        with_a_bound,
    ),
    "a period by its start": (
        [DAILY[0] | {"columns": {"day": "time_bucket(interval 1 day, ts)"}}, *DAILY[1:]],
        "future_values",
        "joined",
        at_the_periods_end,
    ),
}
EACH = pytest.mark.parametrize(("steps", "rule", "step", "mend"), REFUSALS.values(), ids=REFUSALS)


@EACH
def test_the_advice_mends_it(job, steps, rule, step, mend):
    config = Config(job, steps)
    error = config.refusal()
    assert isinstance(error, ConfigError) and error.line == config.steps.index(config[step]) + 2
    mend(config, error)
    assert config.run().status == "written"


@pytest.mark.slow
@EACH
def test_allow_leak_lets_it_run_and_is_recorded(job, steps, rule, step, mend):
    config = Config(job, steps)
    assert f"`allow_leak: {rule}` on '{step}'" in config.refusal().reason
    config[step]["allow_leak"] = "own_target"
    config.refusal()
    config[step]["allow_leak"] = rule
    config.run()
    written = manifest("out/train" if (job.folder / "out/train").exists() else "out")
    assert written["provenance"]["allowed_leaks"] == {step: [rule]}


def test_a_date_counts_by_its_end_or_start(job):
    def rates(**dates):
        config = Config(job, [*DAILY[:2], DAILY[2] | dates])
        config.steps[-1]["path"] = dates["dates"]
        config.run()
        return recordmill.open_dataset(dates["dates"]).to_arrow()["day"].to_pylist()

    days = rates(**line(Config(job, DAILY).refusal(), "dates"))
    assert days == [None] * 24 + [START.date() + datetime.timedelta(n // 24) for n in range(66)]
    assert rates(dates="start")[:2] == [None, START.date()]


@pytest.mark.parametrize(
    ("setting", "labels"),
    [
        ({"unfinished": "drop"}, [False, True]),
        ({"unfinished": None}, [False, True, None]),
        ({"unfinished": "keep"}, [False, True, False]),
        ({"complete_until": "2026-03-04 19:00:00"}, [False, True, False]),
        ({"complete_until": "2026-03-04 16:00:00", "unfinished": "null"}, [None, True, None]),
    ],
)
def test_a_window_that_reaches_past_the_data(job, setting, labels):
    config = Config(job, [LABEL])
    error = config.refusal()
    assert "ends at 2026-03-04 19:00:00" in error.reason and "`complete_until`" in error.reason
    assert line(error, "unfinished") == {"unfinished": "drop"}
    config["labelled"].update(setting)
    config.run()
    assert recordmill.open_dataset("out").to_arrow()["label"].to_pylist()[87:] == labels


@pytest.mark.parametrize(
    "step",
    [
        named("keyed", "split", key="id", fractions=SHARES),
        named("keyed", "assign_shards", by="key", key="id", num_shards=2),
        named("keyed", "sample", key="id", fraction=0.5),
        named("keyed", "hash", columns="id", buckets=9),
    ],
    ids=lambda step: step["type"],
)
def test_a_key_that_one_odd_value_has_made_text(job, step):
    def ids(folder):
        return recordmill.open_dataset(folder / "eval" if step["type"] == "split" else folder)

    (job.folder / "in").mkdir()
    (job.folder / "in/1.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(100, 140)))
    reader = {"type": "read_csv", "path": "in"}
    before = set(ids(job.through(reader, step)).to_arrow()["id"].to_pylist())
    (job.folder / "in/2.csv").write_text("id\n007\n")
    with pytest.raises(RecordmillError, match="40 of its 41 values") as refused:
        job.through(reader, step)
    after = ids(job.through(reader | line(refused.value, "schema"), step))
    assert before <= set(after.to_arrow()["id"].to_pylist())


def test_a_function_that_makes_several_rows_of_one(job):
    twice = named("twice", "python", function="tests.support.probes:each_twice")
    config = Config(job, [twice, BY_CHANCE])
    moving_above(config, config.refusal())
    assert config.run().status == "written"


def test_a_target_file_on_the_rows_that_it_was_fitted_on(job):
    encode = named("encoded", "target_encode", path="means.json")
    fitting = encode | {"columns": "item", "target": "x", "fit_on": "parts.train"}
    Config(job, [BY_CHANCE, fitting]).run()
    reader = {"type": "read_parquet", "name": "rows", "path": "in.parquet"}
    assert job.table(reader, BY_CHANCE, encode | {"input": "parts.eval"}).num_rows
    for above in (
        [],
        [BY_CHANCE],
        [BY_CHANCE | {"seed": 1}, named("f", "shard_hint", input="parts.eval")],
    ):
        with pytest.raises(ConfigError, match="the `fit_on`, `columns` and `target` that made"):
            job.through(reader, *above, encode)
    assert job.through(reader, BY_CHANCE, fitting) and job.summary.status == "written"
    assert job.table(reader, encode | {"allow_leak": "own_target"}).num_rows == ROWS


def by_time(train, **others):
    return named("parts", "split", where={"train": train, **(others or {"eval": "otherwise"})})


MEANS = named("means", "group_by", key="user", columns={"mean": "avg(x)"})
JOINED = named("joined", "join", input=["rows", "means"], key="user", how="left")
ON_THE_LEFT = [MEANS, JOINED | {"input": ["means", "rows"], "keep": "all"}]
ACCEPTED = {
    "history, split by its key": [HISTORY, BY_CHANCE | {"key": "user"}],
    "history, split by a function of its key": [HISTORY, by_time("user % 3 > 0")],
    "history, split by time": [
        HISTORY,
        by_time("t < 50", eval="t between 50 and 70", test="t > 70"),
    ],
    "history, train as the rest": [
        HISTORY,
        by_time("otherwise", eval="t between 50 and 70", test="t > 70"),
    ],
    "history, split by day": [
        HISTORY | {"time": "ts"},
        DAILY[0],
        by_time("day < date '2026-03-05' - 2"),
    ],
    "history, last rows held out": [
        HISTORY,
        named("parts", "split", key="user", order_by="t", last={"eval": 1}),
    ],
    "history, rows only routed": [
        HISTORY,
        named("parts", "split", where={"a": "x > 5", "b": "otherwise"}),
    ],
    "history, split by month": [
        HISTORY | {"time": "ts"},
        named("months", "derive", columns={"month": "strftime(ts, '%Y-%m-%d')"}),
        by_time("month < '2026-03-03'"),
    ],
    "history by a key that was cast": [
        BY_CHANCE | {"key": "user"},
        named("text", "cast", columns={"user": "string"}),
        HISTORY,
    ],
    "history, held-out rows divided by chance": [
        HISTORY,
        by_time("t < 50", later="otherwise"),
        named("halves", "split", only="later", fractions={"eval": 0.5, "test": 0.5}),
    ],
    "an aggregate on the left, by the split's key": [*ON_THE_LEFT, BY_CHANCE | {"key": "user"}],
    "an aggregate by the split's key": [MEANS, JOINED, BY_CHANCE | {"key": "user"}],
    "one row for each key": [MEANS, BY_CHANCE],
    "two aggregates of one key": [
        MEANS,
        named("counts", "group_by", input="rows", key="user", columns={"n": "count(*)"}),
        JOINED | {"input": ["counts", "means"]},
        BY_CHANCE,
    ],
    "an aggregate of an earlier time": [
        named("early", "filter", where="t < 30"),
        MEANS,
        named("late", "filter", input="rows", where="t >= 30"),
        JOINED | {"input": ["late", "means"]},
        BY_CHANCE,
    ],
    "an aggregate that only chooses rows": [MEANS, JOINED | {"how": "semi"}, BY_CHANCE],
    "an aggregate that is not written": [
        MEANS,
        JOINED,
        named("active", "filter", where="mean > 2"),
        named("plain", "select", drop="mean"),
        BY_CHANCE,
    ],
    "a fit on a filter that train repeats": [
        named("early", "filter", where="t < 50"),
        SCALE | {"input": "rows", "fit_on": "early"},
        by_time("t < 50"),
    ],
    "a row joined to itself": [
        named("more", "select", columns=["id", {"again": "x"}]),
        JOINED | {"input": ["rows", "more"], "key": "id"},
        BY_CHANCE,
    ],
    "whole rows in packs": [named("packs", "pack", length=10, method="best_fit"), BY_CHANCE],
    "packs for train alone": [BY_CHANCE, named("packs", "pack", length=8, only="train")],
    "a constant for each part": [
        BY_CHANCE,
        named("one", "derive", only="train", columns={"weight": "x"}),
        named("two", "derive", only="eval", columns={"weight": "1.0"}),
    ],
    "a last fit on train and eval": [
        named("parts", "split", fractions={"train": 0.5, "eval": 0.25, "test": 0.25}),
        named("both", "concat", input=["parts.train", "parts.eval"]),
        SCALE | {"fit_on": "both"},
        named("write_both", "write_parquet", path="both"),
        SCALE | {"name": "other", "input": "parts.test", "fit_on": "both"},
    ],
}


@pytest.mark.parametrize("steps", ACCEPTED.values(), ids=ACCEPTED)
def test_what_does_not_leak_is_accepted(job, steps):
    assert Config(job, steps).run().status == "written"


@pytest.mark.parametrize(
    "train", ["t >= 50", "t % 10 < 8", "x < 7", "t < 50 and x < 7", "t < x * 9"]
)
def test_a_condition_that_does_not_put_train_first(job, train):
    assert "history_across_parts" in Config(job, [HISTORY, by_time(train)]).refusal().reason


def test_a_time_of_day_does_not_either(job):
    config = Config(job, [HISTORY | {"time": "ts"}, by_time("hour(ts) < 12")])
    assert "history_across_parts" in config.refusal().reason


def test_an_aggregate_is_joined_back_from_the_left_too(job):
    reason = Config(job, [*ON_THE_LEFT, by_time("t < 50")]).refusal().reason
    assert "column 'mean'" in reason and "`allow_leak: fit_on_held_out` on 'means'" in reason


def test_parts_that_are_merged_again_must_agree(job):
    logged = named("logged", "derive", only="train", columns={"x": "ln(x)"})
    both = named("both", "concat", input=["logged.train", "logged.eval"])
    assert "Remove `only`" in Config(job, [BY_CHANCE, logged, both]).refusal().reason
