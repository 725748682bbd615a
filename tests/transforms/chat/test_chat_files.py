"""Nested records as language-model data has them, through the commands."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
import yaml

import recordmill
from recordmill.cli.main import exit_code
from recordmill.schema import JSON, parse_type
from tests.support.json_files import read_lines, spelt, write_lines


def call(**arguments):
    turn = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": arguments}]}
    return {"messages": [{"role": "user", "content": "go"}, turn]}


FILES = {
    "tool calls": [call(on=True, level=3), call(room="hall", level=20.5)],
    "empty objects": [{"text": "a", "metadata": {}, "tool": {"name": "clock", "parameters": {}}}],
    "mixed lists": [
        {"spans": [[0, 3, "COLOUR"]], "messages": [{"content": "red fox"}]},
        {"spans": [], "messages": [{"content": [{"type": "text", "text": "owl"}]}]},
    ],
    "absent and null": [{"id": 1, "a": None}, {"id": 2}, {"id": 3, "a": 3}, {"id": 4, "a": 3.0}],
}


@pytest.mark.slow
@pytest.mark.parametrize("to", ["jsonl", "parquet", "arrow"])
@pytest.mark.parametrize("name", FILES)
def test_there_and_back(job, name, to):
    stored = job.through(write_lines(FILES[name]), to=to)
    assert not job.summary.warnings
    back = job.through({"type": f"read_{to}", "path": str(stored)}, to="jsonl")
    wanted = FILES[name]
    if name == "absent and null" and to != "jsonl":
        # A number stays a number there, so its spellings become one.
        wanted = [{"id": row["id"], "a": row.get("a") and 3.0} for row in wanted]
    assert spelt(read_lines(back)) == spelt(wanted)


@pytest.mark.slow
@pytest.mark.parametrize("to", ["tfrecord", "csv"])
@pytest.mark.parametrize("name", ["tool calls", "mixed lists"])
def test_flat_formats_hold_a_chat_as_json(job, name, to):
    stored = job.through(write_lines(FILES[name]), to=to)
    back = job.through({"type": f"read_{to}", "path": str(stored)}, to="jsonl")
    found = [row.get("messages", row) for row in read_lines(back)]
    if to == "tfrecord" and name == "mixed lists":
        found = [[{"content": one} for one in row["messages.content"]] for row in found]
    assert spelt(found) == spelt(row["messages"] for row in FILES[name])


def test_steady_objects_keep_their_plain_types(job):
    rows = [{"id": n, "user": {"name": "a", "age": n}, "tags": ["x"], "p": n / 4} for n in (1, 2)]
    table = job.table(write_lines(rows))
    assert table.to_pylist() == rows
    assert table.schema.types == list(
        map(parse_type, ["int64", "struct<name: string, age: int64>", "list<string>", "float64"])
    )


def test_a_step_may_compute_with_what_differs_in_its_keys(job):
    reader = write_lines([{"m": {"a": 1}}, {"m": {"b": 2.5}}, {"m": {"a": 3, "b": 1}}])
    out = job.through(reader, {"type": "filter", "where": "m.a > 0"}, to="jsonl")
    assert spelt(read_lines(out)) == spelt([{"m": {"a": 1}}, {"m": {"a": 3, "b": 1}}])


@pytest.mark.slow
def test_objects_used_as_maps_are_one_column(job):
    rows = [{"id": n, "counts": {f"w{n}-{k}": k for k in range(100)}} for n in range(10_000)]
    stored = job.through(write_lines(rows))
    assert recordmill.open_dataset(stored).schema.types == [pa.int64(), JSON]
    assert (
        read_lines(job.through({"type": "read_parquet", "path": str(stored)}, to="jsonl")) == rows
    )


def test_declared_places(job):
    schema = {"messages[].tool_calls": "json", "counts": "map<string, int32>"}
    rows = [row | {"counts": {"a": 1}} for row in FILES["tool calls"]]
    out = job.through(write_lines(rows, schema=schema), to="jsonl")
    found = recordmill.open_dataset(out).schema
    assert found.field("counts").type == pa.map_(pa.string(), pa.int32())
    assert found.field("messages").type.value_type.field("tool_calls").type == JSON
    assert spelt(read_lines(out)) == spelt(rows)


def test_a_marker_among_numbers_is_null_as_in_csv(job):
    reader = write_lines([{"n": 1}, {"n": "n/a"}, {"n": 3}])
    table = job.table(reader, {"type": "derive", "columns": {"twice": "n * 2"}})
    assert table.to_pydict() == {"n": [1, None, 3], "twice": [2, None, 6]}


def test_a_stray_word_among_numbers_names_its_line(job):
    reader = write_lines([*({"n": n} for n in range(50)), {"n": "oops"}])
    with pytest.raises(recordmill.DataError, match=r"line 51.*'oops'"):
        job.table(reader, {"type": "derive", "columns": {"twice": "n * 2"}})


@pytest.mark.parametrize("rows", [*FILES.values(), [{"m": {"a": 1, "b c": [1], 'x: "y", z': {}}}]])
def test_the_schema_that_inspect_prints_can_be_pasted(job, capsys, rows):
    write_lines(rows)
    assert not exit_code(["inspect", "in.jsonl"])
    shown = capsys.readouterr().out
    pasted = yaml.safe_load(shown[shown.index("schema:") :])
    out = job.through(write_lines(rows, **pasted), to="jsonl")
    assert spelt(read_lines(out)) == spelt(rows)


def test_cat_prints_what_the_file_holds(job, capsys):
    write_lines(rows := FILES["tool calls"])
    assert not exit_code(["cat", "in.jsonl"])
    assert spelt(map(json.loads, capsys.readouterr().out.splitlines())) == spelt(rows)


@pytest.mark.parametrize("name", ["in.jsonl", "in.json"])
def test_deep_nesting_is_refused(job, name):
    record = '{"a":' + "[" * 1_000_000 + "]" * 1_000_000 + "}"
    Path(name).write_text(record if name == "in.jsonl" else f"[{record}]")
    with pytest.raises(recordmill.DataError, match="max_depth"):
        recordmill.open_dataset(name)
