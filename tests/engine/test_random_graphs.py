"""Random graphs of steps give what the plain model gives, whatever the sizes and workers."""

import itertools
import tempfile
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import Context
from recordmill.engine.logical.leaks.refusals import Leak
from recordmill.engine.physical.assigned_shards import AssignedShards
from recordmill.io_connectors import CsvSource
from recordmill.io_connectors.in_process import settle
from recordmill.randomness import salt
from tests.support import model
from tests.support.tiny_sizes import LIMITS
from tests.support.workbench import Workbench, shard_tables, values

SCHEMA = {"id": "int64", "user": "string", "x": "int64"}
HALVES = {"type": "split", "fractions": {"a": 0.5, "b": 0.5}}
SPLITS = [
    HALVES,
    HALVES | {"key": "user"},
    HALVES | {"stratify": "user"},
    {"type": "split", "where": {"a": "id % 2 = 0", "b": "otherwise"}},
    {"type": "split", "key": "user", "rest": "a", "last": {"b": 2}},
]
PYTHON = [
    {"type": "python", "function": f"tests.engine.user_steps:{name}"}
    for name in ("drop_thirds", "twice", "same")
]
ROW_BY_ROW = [
    {"type": "fill_null", "columns": {"x": 0}},
    {"type": "sample", "fraction": 0.7},
    {"type": "filter", "where": "x > 1"},
    {"type": "derive", "columns": {"x": "x + 1"}},
    {"type": "check", "min_rows": 0},
]
RELATING = [
    {"type": "deduplicate", "key": ["user", "x"]},
    {"type": "sort", "by": "x desc"},
    {"type": "row_number", "column": "x"},
    {"type": "limit", "rows": 150},
    {"type": "group_by", "key": "user", "columns": {"id": "last(id)", "x": "count(*)"}},
]
ASSIGN = st.builds(
    lambda by, count, shuffle: (
        {"type": "assign_shards", "num_shards": count, "shuffle": shuffle} | by
    ),
    st.sampled_from([{"by": "file"}, {}, {"by": "round_robin"}, {"by": "key", "key": "user"}]),
    st.integers(1, 4),
    st.booleans(),
)
STEP = st.one_of(
    *map(st.sampled_from, (PYTHON, SPLITS, ROW_BY_ROW, RELATING)),
    ASSIGN,
    st.just({"type": "concat"}),
    st.sampled_from([{"type": "join", "key": "x", "how": how} for how in ("semi", "anti")]),
    st.sampled_from([{"type": "history"}, {"type": "explode"}]),
)


@st.composite
def graphs(draw):
    """The steps, and the outputs that are written besides those that no step reads."""
    steps, from_files, halfway = [], {"read": True}, set()

    def add(step, *inputs):
        name = f"s{len(steps)}"
        keeps_files = step in [*PYTHON, *ROW_BY_ROW, *SPLITS] and not {"stratify", "last"} & set(
            step
        )
        if step.get("by") == "file" and not from_files[inputs[0]]:
            step = step | {"by": "order"}
        steps.append(step | {"name": name, "input": list(inputs)})
        for port in [f"{name}.a", f"{name}.b"] if step["type"] == "split" else [name]:
            from_files[port] = keeps_files and from_files[inputs[0]]
        return name

    for step in draw(st.lists(STEP, min_size=3, max_size=7)):
        latest = st.sampled_from([port for port in from_files if port not in halfway][:-4:-1])
        if step["type"] == "concat":
            marks = [{"type": "derive", "columns": {"id": f"2 * id + {n}"}} for n in (0, 1)]
            add(
                step,
                *(
                    add(mark, port)
                    for mark, port in zip(marks, draw(st.tuples(latest, latest)), strict=True)
                ),
            )
        elif step["type"] == "join":
            add(step, *draw(st.tuples(latest, latest)))
        elif step["type"] == "history":
            step = step | {"key": "user", "time": "id", "columns": {"n": "count(*)"}}
            add({"type": "select", "columns": ["id", "user", {"x": "n"}]}, add(step, draw(latest)))
            halfway.add(steps[-2]["name"])
        elif step["type"] == "explode":
            lists = {"id": "list_slice([2 * id, 2 * id + 1], 1, id % 3)"}
            add(step | {"columns": "id"}, add({"type": "derive", "columns": lists}, draw(latest)))
            halfway.add(steps[-2]["name"])
        else:
            add(step, draw(latest))
    return steps, draw(st.sets(st.sampled_from(sorted(set(from_files) - halfway)), max_size=2))


def read_by_model(source):
    plan, rows = settle(source), []
    files = list(plan.inputs)
    for _, splits in itertools.groupby(plan.splits, lambda split: split.file):
        for number, split in enumerate(splits):
            own = pa.Table.from_batches(source.read(split, plan.schema, Context()), plan.schema)
            first = salt(f"file {Path(split.file).name}", number)
            for n, row in enumerate(own.to_pylist()):
                identity, file = (first + n) % 2**64, files.index(split.file)
                rows.append(model.Row(**row, identity=identity, file=file, source=identity))
    return model.Table(rows)


def ports_to_write(steps, more):
    """A choice that the model cannot foretell is written too, so that it can be read off."""
    read = {port for step in steps for port in step["input"]}
    ports, renumbered = set(more), {"read": False}
    for step in steps:
        name, kind = step["name"], step["type"]
        above = any(renumbered[port.partition(".")[0]] for port in step["input"])
        renumbered[name] = above or kind == "python"
        random = kind in ("split", "sample") or step.get("shuffle")
        unknown = (random and above) or "stratify" in step or step.get("by") == "file"
        unknown = unknown or kind in ("join", "history")
        own = [f"{name}.a", f"{name}.b"] if kind == "split" else [name]
        ports |= {port for port in own if unknown or port not in read}
    return sorted(ports)


@pytest.mark.slow
@settings(max_examples=50)
@given(
    graph=graphs(),
    files=st.lists(st.sampled_from([700, 150, 1]), min_size=1, max_size=3),
    split_bytes=st.sampled_from([None, 1500, 5000]),
    limits=LIMITS,
    workers=st.integers(1, 3),
)
def test_every_output_equals_the_model(graph, files, split_bytes, limits, workers):
    steps, more = graph
    # Most of these graphs undo some shuffle, or leak. Their rows are right all the same.
    unrefused = mock.patch.object(AssignedShards, "require_kept")
    leaking = mock.patch.object(Leak, "refuse")
    with tempfile.TemporaryDirectory() as folder, limits.applied(), unrefused, leaking:
        job = Workbench(Path(folder))
        for number, count in enumerate(files):
            ids = range(sum(files[:number]), sum(files[:number]) + count)
            users, xs = [f"u{n * n % 23}" for n in ids], [n % 7 if n % 5 else None for n in ids]
            job.csv(f"in/{number}.csv", id=ids, user=users, x=xs)
        options = {"path": f"{folder}/in", "schema": SCHEMA, "split_bytes": split_bytes}
        ports = ports_to_write(steps, more)
        writes = [
            {"type": "write_parquet", "input": p, "path": f"{folder}/out/{p}", "allow_empty": True}
            for p in ports
        ]
        allowed = [s | {"allow_empty": True} if s["type"] == "split" else s for s in steps]
        job.run({"type": "read_csv", "name": "read", **options}, *allowed, *writes, workers=workers)

        tables = {"read": read_by_model(CsvSource(**options))}
        for step in steps:

            def port(part, name=step["name"]):
                return f"{name}.{part}" if part else name

            inputs = [tables[name] for name in step["input"]]
            made = model.apply(step, inputs, lambda part: values(f"{folder}/out/{port(part)}"))
            tables |= {port(part): table for part, table in made.items()}
            if step["type"] == "split" and {port("a"), port("b")} <= set(ports):
                both = [n for part in "ab" for n in values(f"{folder}/out/{port(part)}")]
                assert sorted(both) == sorted(row.id for row in inputs[0].rows)
        for port in ports:
            written = pa.concat_tables(shard_tables(f"{folder}/out/{port}"))
            written = written.select(["id", "user", "n" if "n" in written.schema.names else "x"])
            found = [tuple(row.values()) for row in written.to_pylist()]
            assert found == [row[:3] for row in tables[port].rows], port
