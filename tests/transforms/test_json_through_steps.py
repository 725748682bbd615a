"""Columns that Arrow's own kernels stumble over pass through every kind of step unchanged."""

import pytest

import recordmill
from recordmill.cli.main import exit_code
from tests.support.json_files import read_lines, spelt, write_lines

ROWS = [
    {"id": 0, "k": 1, "holes": [[None] * 3, []], "mixed": [[1, "x"]], "m": {"a": [{}, 1], "b": 1}},
    {"id": 1, "k": 1, "holes": [[None] * 4], "mixed": [], "m": {"a": [], "b": 2}},
    {"id": 2, "k": 2, "holes": [], "mixed": [[], [None]], "m": {"a": [None], "b": 3}},
]
NESTED = ["holes", "mixed", "m"]
LATER = {"type": "history", "key": "k", "time": "id", "columns": {"n": {"value": "count(*)"}}}
STEPS = {
    "filter": [{"type": "filter", "where": "id = 1"}],
    "filter on a field": [{"type": "filter", "where": "m.b > 1"}],
    "derive": [{"type": "derive", "columns": {"n": "len(mixed) + len(holes)"}}],
    "copy": [{"type": "derive", "columns": {"holes": "holes", "mixed": "mixed", "m": "m"}}],
    "shuffle": [{"type": "assign_shards", "num_shards": 5, "shuffle": True}],
    "sort": [{"type": "sort", "by": "id desc"}],
    "deduplicate": [{"type": "deduplicate"}],
    "check": [{"type": "check", "unique": "id", "columns": {"mixed": {"max_null_rate": 0}}}],
    "concat": [{"type": "concat", "input": ["rows", "rows"]}],
    "history": [LATER],
    "python": [{"type": "python", "function": "copy:copy"}],
    "python by key": [{"type": "python", "function": "copy:copy", "key": "k"}],
    "explode": [
        {"type": "derive", "columns": {"n": "[1, 2]"}},
        {"type": "explode", "columns": "n"},
    ],
    "group_by": [
        {"type": "group_by", "key": "id", "columns": {name: f"first({name})" for name in NESTED}}
    ],
    "join": [
        {"type": "select", "name": "ids", "columns": ["id"]},
        {"type": "join", "input": ["ids", "rows"], "key": "id", "how": "left"},
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_a_step(job, name):
    found = read_lines(job.through(write_lines(ROWS) | {"name": "rows"}, *STEPS[name], to="jsonl"))
    assert found
    for column in NESTED:
        assert spelt(row[column] for row in found) == spelt(
            ROWS[row["id"]][column] for row in found
        )


@pytest.mark.slow
def test_loading_serving_and_the_report(job):
    steps = write_lines(ROWS), {"type": "derive", "columns": {"k": "k + 1"}}
    out = job.through(*steps, write={"serve_from": "read_jsonl"})
    data = recordmill.open_dataset(out)
    assert [batch["id"].tolist() for batch in data.batches(1)] == [[0], [1], [2]]
    table = data.to_arrow()
    assert recordmill.load_transform(out)(table)["mixed"] == table["mixed"]
    assert not exit_code(["report", str(out), "-o", "report.html"])
