"""`explode` and `flatten`, and nested columns through every other step."""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from tests.support.events import SETTINGS, TABLES, by_id, run
from tests.support.tiny_sizes import Limits
from tests.support.workbench import contents, values

EXPLODE = {"type": "explode"}


@pytest.mark.slow
@settings(max_examples=20)
@given(table=TABLES, keep_empty=st.booleans(), both=st.booleans(), **SETTINGS)
def test_explode_equals_the_model(table, keep_empty, both, limits, workers):
    sizes = [
        list(range(n, n + len(tags or ()))) for n, tags in enumerate(table["tags"].to_pylist())
    ]
    table = table.append_column("sizes", pa.array(sizes, pa.list_(pa.int64())))
    names, wanted, rows = ["tags", "sizes"][: 1 + both], [], table.to_pylist()
    for row in rows:
        wanted += [
            row | {n: row[n][at] for n in names} | {"at_": at} for at in range(len(row["sizes"]))
        ]
        wanted += [row | dict.fromkeys([*names, "at_"])] * (keep_empty and not row["sizes"])
    step = EXPLODE | {"columns": names, "position": "at_", "keep_empty": keep_empty}
    found, counts = run([step], limits, workers, events=table)
    assert found == wanted
    assert counts.get("rows_exploded", 0) == sum(map(bool, sizes))
    assert len(rows) + counts.get("rows_added", 0) - counts.get("rows_filtered", 0) == len(found)


@pytest.mark.slow
@settings(max_examples=8)
@given(table=TABLES, **SETTINGS)
def test_flatten_equals_the_model(table, limits, workers):
    rows = table.select(["id", "name", "tags"]).to_pylist()
    kind = pa.struct({"name": pa.string(), "in": pa.struct({"id": pa.int64()})})
    metas = [{"name": r["name"], "in": {"id": r["id"]}} if r["id"] % 3 else None for r in rows]
    table = table.select(["id", "tags"]).append_column("meta", pa.array(metas, kind))
    assert run([{"type": "flatten"}], limits, workers, events=table)[0] == [
        {"id": row["id"], "meta.name": meta and meta["name"], "meta.in.id": meta and row["id"]}
        | {f"tags.{name}": row["tags"] and [tag[name] for tag in row["tags"]] for name in "kv"}
        for row, meta in zip(rows, metas, strict=True)
    ]


def test_fields_fixed_lengths_and_pruning(job):
    pairs = pa.array([[1, 2], [5, 6]], pa.list_(pa.int8(), 2))
    reader = job.parquet(
        a=[{"l": ["x", "y"], "n": 1}, {"l": ["z", "w"], "n": 2}], pair=pairs, b=[{"c": 1}] * 2
    )
    steps = EXPLODE | {"columns": ["a.l", "pair"]}, {"type": "flatten", "columns": "b"}
    found = job.table(reader, *steps, {"type": "select", "columns": ["a.l", "pair", "b.c"]})
    assert found.to_pydict() == {"a.l": list("xyzw"), "pair": [1, 2, 5, 6], "b.c": [1] * 4}


def test_every_item_has_its_own_chances_even_after_two_explosions(job):
    reader = job.parquet(id=[[list(range(40 * n, 40 * n + 40)) for n in range(50)]])
    sample = {"type": "sample", "fraction": 0.5}
    kept = set(values(job.through(reader, *[EXPLODE | {"columns": "id"}] * 2, sample)))
    assert kept < set(range(2000)) and 900 < len(kept) < 1100
    assert len({tuple(40 * n + m in kept for m in range(40)) for n in range(50)}) == 50


def test_unequal_lists_name_the_row(job):
    reader = job.parquet(user=["ann", "bo"], a=[[1], [1, 2]], b=[[1], None])
    with pytest.raises(DataError, match="row with user = 'bo', 'a' has 2 item.s. and 'b' has 0"):
        job.through(reader, EXPLODE | {"columns": ["a", "b"]}, {"type": "select", "columns": ["a"]})
    assert set(contents(job.folder)) == {"in.parquet"}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (EXPLODE | {"columns": "a.b"}, "'a.b' is int64, not a list"),
        (EXPLODE | {"columns": "l", "position": "a"}, "already a column 'a'"),
        ({"type": "flatten", "columns": "l"}, "list<int64>, not a struct"),
        ({"type": "flatten"}, "two columns would be called 'a.b'"),
    ],
)
def test_bad_options(job, step, message):
    with pytest.raises(ConfigError, match=message):
        job.through(job.parquet(**{"a": [{"b": 1}], "a.b": [1], "l": [[1]]}), step)


NESTED = pa.table(
    {
        "id": range(90),
        "k": [n % 4 for n in range(90)],
        "clicks": [
            [{"item": n, "tags": ["a"] * (n % 3)}] * (n % 4) if n % 7 else None for n in range(90)
        ],
        "steps": [[[n], [], [n, 1]][: n % 4] for n in range(90)],
    }
)
SHUFFLE = {"type": "assign_shards", "num_shards": 3, "shuffle": True}
KEEPING_ALL_ROWS = [
    {"type": "filter", "where": "len(steps) < 9"},
    {"type": "derive", "columns": {"clicks": "clicks", "steps": "list_transform(steps, s -> s)"}},
    {"type": "sample", "fraction": 1, "key": ["clicks", "steps"]},
    {"type": "fill_null", "columns": {"k": 0}},
    {"type": "cast", "columns": {"steps": "list<list<int32>>"}},
    {"type": "check", "columns": {"steps": {"min": 0}, "clicks": {"max_null_rate": 0.5}}},
    {"type": "deduplicate"},
    {"type": "sort", "by": ["clicks", "steps desc"]},
    {"type": "limit", "rows": 90},
    {"type": "row_number"},
    {"type": "hash", "columns": "row", "buckets": 3},
    {"type": "scale", "columns": "row", "fit_on": "hash"},
    {"type": "python", "function": "tests.engine.user_steps:same", "key": "clicks"},
    {"type": "history", "key": "steps", "time": "id", "columns": {"all": "list(clicks)"}},
    {"type": "negatives", "column": "id", "exclude_seen_by": "clicks"},
    {"type": "join", "input": ["negatives", "events"], "key": ["id", "steps"], "prefix": "r_"},
    {"type": "group_by", "key": ["id", "k", "steps"], "columns": {"clicks": "first(r_clicks)"}},
    SHUFFLE | {"by": "key", "key": "clicks"},
]


@pytest.mark.slow
def test_lists_of_structs_and_of_lists_pass_every_step():
    assert by_id(run(KEEPING_ALL_ROWS, Limits(), 2, events=NESTED)[0]) == NESTED.to_pylist()


def test_a_history_of_structs_and_lists_reads_back_from_a_sequence_example(job, tf):
    columns = {"past": "list({'id': id, 'k': k})", "bags": "list([id, k])"}
    steps = (
        job.parquet(id=range(6), k=[0, 1] * 3),
        {"type": "history", "key": "k", "time": "id", "columns": columns},
    )
    out = job.through(*steps, SHUFFLE, to="tfrecord")
    found = {}
    for record in tf.data.TFRecordDataset(sorted(map(str, out.glob("part-*")))):
        example = tf.train.SequenceExample.FromString(record.numpy())
        context, bags = example.context.feature, example.feature_lists.feature_list["bags"].feature
        found[context["id"].int64_list.value[0]] = (
            list(context["past.id"].int64_list.value),
            [list(bag.int64_list.value) for bag in bags],
        )
    earlier = {n: list(range(n % 2, n, 2)) for n in range(6)}
    assert found == {n: (own, [[m, n % 2] for m in own]) for n, own in earlier.items()}
    parquet = job.through(*steps, SHUFFLE)
    again = job.table({"type": "read_parquet", "path": str(parquet)})
    assert by_id(again.to_pylist())[2]["past"] == [{"id": 0, "k": 0}]
    assert len(recordmill.open_dataset(out)) == len(recordmill.open_dataset(parquet)) == 6
