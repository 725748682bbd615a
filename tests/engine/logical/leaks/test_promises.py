"""The four promises of docs/leaks.md, by experiment on every random config that is accepted."""

import contextlib
import itertools
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import recordmill
from recordmill.engine import planner
from recordmill.engine.logical.leaks import analysis, corrections, refusals
from recordmill.engine.physical import source_ids
from recordmill.errors import ConfigError
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.job_plan import plan_job
from recordmill.transforms.registry import STEPS
from tests.support import leaky_graphs
from tests.support.leaky_graphs import ROWS, WORDS, Graph
from tests.support.old_draws import draw_as_before
from tests.support.workbench import shard_tables

pytestmark = pytest.mark.usefixtures("generated_models")
PARTS, NOW = ("train", "eval"), 60
EVENTS, CLICKS = leaky_graphs.events(random.Random(1)), leaky_graphs.clicks(random.Random(2))


class BrokenPromiseError(AssertionError):
    pass


def require(holds, promise):
    if not holds:
        raise BrokenPromiseError(promise)


class Result(NamedTuple):
    parts: dict
    """By part, each row by its source row and its place among that row's copies."""
    packed: dict
    drawn: list

    def part_of(self):
        return {row: part for part in PARTS for row, _ in self.parts[part]}


@contextlib.contextmanager
def inputs(events=EVENTS, clicks=CLICKS, **days):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        leaky_graphs.save(folder, events, clicks, **days)
        yield


def rows_in(folder):
    tables = shard_tables(folder) if Path(folder).exists() else []
    return [row for table in tables for row in table.to_pylist()]


def run(steps, *data, **days):
    with inputs(*data, **days):
        recordmill.run({"steps": steps}, workers=1)
        parts = {p: {(r["row"], r.get("at")): r for r in rows_in(f"out/{p}")} for p in PARTS}
        packed = {p: {t for r in rows_in(f"packs/{p}") for t in r["tokens"]} for p in PARTS}
        return Result(parts, packed, rows_in("drawn"))


def objection(graph):
    with inputs():
        try:
            plan_job(load_config({"steps": graph.steps}))
        except ConfigError as error:
            return error.reason
    return None


def with_other_values(rows):
    def changed(event):
        word = WORDS[event["row"] % 2]
        return event | {"x": event["x"] + 50, "z": event["z"] + 70, "y": 777, "word": word}

    return [changed(event) if event["row"] in rows else event for event in EVENTS]


def require_same(rows, others, columns, promise):
    for name in rows.keys() & others.keys():
        for column in filter(columns, rows[name]):
            require(rows[name][column] == others[name][column], f"{promise}: {column} of {name}")


def check_promises(graph):
    first = run(graph.steps)
    train, held_out = ({row for row, _ in first.parts[part]} for part in PARTS)
    if "last" not in graph.split:
        require(train.isdisjoint(held_out), "a source row is in one part")
    require(first.packed["train"].isdisjoint(first.packed["eval"]), "a document is in one part")
    held_out_does_not_shape_train(graph, first, held_out - train)
    future_does_not_shape_past(graph, first)
    parts_are_made_alike(graph, first)
    rows_stay_in_their_parts(graph, first)


def held_out_does_not_shape_train(graph, first, held_out):
    second = run(graph.steps, with_other_values(held_out))
    require_same(first.parts["train"], second.parts["train"], bool, "held-out values")
    everything = [row for part in PARTS for row in first.parts[part].values()]
    seen = {(row["user"], row["item"]) for row in everything}
    if not graph.kinds & {"deduplicate", "deduplicate_near"}:
        for row in [*everything, *first.drawn]:
            drawn = {(row["user"], item) for item in row.get("negatives", ())}
            require(seen.isdisjoint(drawn), "a negative is no part's positive")
    if "target_encode" in graph.kinds and first.parts["train"]:
        for row in sorted({row for row, _ in first.parts["train"]})[:2]:
            own = {name: one for name, one in first.parts["train"].items() if name[0] == row}
            changed = run(graph.steps, with_other_values({row})).parts["train"]
            require_same(own, changed, "encoded".__eq__, "a row's own target")


def future_does_not_shape_past(graph, first):
    if not any(name.startswith("past") for row in first.parts["train"].values() for name in row):
        return
    # Just before a click, so that a history which does not wait for it must show that.
    for now in [click["t"] - 1 for click in CLICKS if click["t"] > click["row"] + 5][2:12:3]:
        clicks = [click for click in CLICKS if click["t"] <= now]
        second = run(graph.steps, with_other_values(range(now + 1, ROWS)), clicks)
        for part in PARTS:
            past = {name: row for name, row in first.parts[part].items() if row["t"] <= now}
            require_same(past, second.parts[part], lambda n: n.startswith("past"), "the future")


def parts_are_made_alike(graph, first):
    made = defaultdict(set)
    for (number, _), row in itertools.chain(*(first.parts[part].items() for part in PARTS)):
        for column in ("x", "word", "z"):
            made[column, EVENTS[number][column]].add(row[column])
    require(all(len(values) == 1 for values in made.values()), "equal values are made equal")
    if "z is scaled" in graph.kinds:
        require(all(-2 < row["z"] < 2 for row in first.parts["train"].values()), "fitted as it is")


def rows_stay_in_their_parts(graph, first):
    if not graph.split.keys() & {"fractions", "folds"} or "stratify" in graph.split:
        return
    (reader,) = (n for n, step in enumerate(graph.steps) if step["name"] == "events")
    above = [
        graph.steps[reader] | {"name": "read"},
        {"type": "sample", "fraction": 0.9},
        {"type": "split", "name": "cut", "where": {"new": "t > 45", "old": "otherwise"}},
        {"type": "filter", "name": "events", "input": "cut.new", "where": "t % 11 > 0"},
    ]
    steps = [*graph.steps[:reader], *above, *graph.steps[reader + 1 :]]
    before, after = first.part_of(), run(steps, days=[1, 2]).part_of()
    require(all(before[row] == after[row] for row in before.keys() & after), "a row stays put")


def test_the_graphs_have_every_step():
    assert set().union(*(Graph(seed).kinds for seed in range(300))) >= STEPS.keys()


@pytest.mark.slow
@pytest.mark.timeout(900)
@settings(max_examples=100, phases=[Phase.generate])
@given(seed=st.integers(0, 1 << 32))
def test_an_accepted_config_keeps_the_promises(seed):
    graph = Graph(seed)
    assume(objection(graph) is None)
    check_promises(graph)


def without_rule(rule):
    def switch_off(patch):
        refuse = refusals.Leak.refuse
        patch.setattr(refusals.Leak, "refuse", lambda leak: leak.rule == rule or refuse(leak))

    return switch_off, (set(), lambda reason: f"allow_leak: {rule}" in (reason or ""))


def without_delays(patch):
    without_rule("future_values")[0](patch)
    patch.setattr(corrections, "_with_delays", lambda *given: given[-1])


def without_lowered_fits(patch):
    without_rule("parts_differ")[0](patch)
    patch.setattr(planner, "lower_fits", list)


def accepted_with(*kinds):
    return set(kinds), lambda reason: reason is None


SWITCHES = {
    "parts_differ": without_rule("parts_differ"),
    "fit_on_held_out": without_rule("fit_on_held_out"),
    "cut_rows": without_rule("cut_rows"),
    "history_across_parts": without_rule("history_across_parts"),
    "future_values": without_rule("future_values"),
    "default delay": (without_delays, accepted_with("a label is summed")),
    "fit as rows arrive": (without_lowered_fits, accepted_with("z is scaled")),
    "negatives of all parts": (
        lambda patch: patch.setattr(corrections, "_with_other_parts", lambda *given: given[-1]),
        accepted_with("negatives"),
    ),
    "source rows in a split": (
        lambda patch: patch.setattr(source_ids.SourceIds, "for_input", lambda *given: given[-1]),
        accepted_with("explode"),
    ),
    "source rows in folds": (
        lambda patch: patch.setattr(
            "recordmill.transforms.fitted.target_encode.source_ids", lambda rows: rows.ids
        ),
        accepted_with("explode", "target_encode"),
    ),
    "ids by file": (draw_as_before, accepted_with()),
    "only like splits count": (
        lambda patch: patch.setattr(analysis, "_draw_alike", lambda *_: True),
        accepted_with(),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("switch_off", "graphs"), SWITCHES.values(), ids=SWITCHES)
def test_each_rule_is_needed(monkeypatch, switch_off, graphs):
    """The graphs that a rule concerns are run without it, until one breaks a promise."""
    kinds, is_concerned = graphs
    with pytest.raises(BrokenPromiseError):
        for graph in map(Graph, range(3000)):
            if graph.kinds >= kinds and is_concerned(objection(graph)):
                with monkeypatch.context() as patch:
                    switch_off(patch)
                    if objection(graph) is None:
                        check_promises(graph)
