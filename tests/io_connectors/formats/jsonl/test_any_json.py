"""Whatever JSON goes in comes out again, with no option set."""

import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from recordmill.io_connectors.codecs.json_values.plans import with_exact_types
from recordmill.io_connectors.formats.jsonl.sink import JsonlSink
from recordmill.io_connectors.formats.jsonl.source import JsonlSource
from recordmill.io_connectors.formats.parquet.sink import ParquetSink
from recordmill.io_connectors.formats.parquet.source import ParquetSource
from recordmill.io_connectors.in_process import read_all, settle
from tests.support.helpers import read_table, write_table
from tests.support.json_files import meant, read_lines, spelt, write_lines

# Few keys, so that unlike values meet at one place.
KEYS = st.sampled_from(["a", "b", "a.b", "", "é[]"]) | st.text(max_size=2)
WORDS = st.sampled_from(["n/a", "", "NaN", "null", "3", "2024-01-31", 'q"\\\n'])
NUMBERS = st.sampled_from([0, 3, 3.0, -0.0, 0.5, 1e22, 2**53 + 1, 2**63, -(2**63)])
SCALARS = [
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=4),
    WORDS,
    NUMBERS,
]
VALUES = st.recursive(
    st.one_of(SCALARS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


def _objects(shapes):
    fields = st.dictionaries(KEYS, shapes, max_size=3)
    return st.builds(
        lambda always, some: st.fixed_dictionaries(
            always, optional={key: own for key, own in some.items() if key not in always}
        ),
        fields,
        fields,
    )


# Strategies of strategies: rows that share a shape are what gets structs and typed lists.
SHAPES = st.recursive(
    st.lists(st.sampled_from(SCALARS), min_size=1, max_size=2).map(st.one_of),
    lambda inner: (
        inner.map(lambda items: st.lists(items, max_size=3))
        | inner.map(lambda own: own | st.none())
        | _objects(inner)
    ),
    max_leaves=6,
)
RECORDS = st.lists(st.dictionaries(KEYS, VALUES, max_size=4), min_size=1, max_size=6) | _objects(
    SHAPES
).flatmap(lambda row: st.lists(row, min_size=1, max_size=8))
UNSHRUNK = settings(phases=[Phase.generate])


@pytest.mark.slow
@settings(UNSHRUNK, max_examples=400)
@given(records=RECORDS, split_bytes=st.sampled_from([20, None]))
def test_the_connectors_keep_every_value(records, split_bytes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_lines(records, f"{folder}/in.jsonl")
        reader = JsonlSource(path=folder / "in.jsonl", split_bytes=split_bytes)
        plan = with_exact_types(settle(reader))
        table = pa.Table.from_batches(read_all(reader, plan), plan.schema)
        write_table(ParquetSink(path=folder / "parquet"), table, shards=2)
        write_table(
            JsonlSink(path=folder / "one"), read_table(ParquetSource(path=folder / "parquet"))
        )
        write_table(JsonlSink(path=folder / "two"), read_table(JsonlSource(path=folder / "one")))
        assert spelt(read_lines(folder / "one")) == spelt(records)
        assert spelt(read_lines(folder / "two")) == spelt(records)


@pytest.mark.slow
@pytest.mark.parametrize("sampled", [False, True])
def test_jobs_keep_every_value(job, resize, sampled):
    if sampled:
        # The types are then guessed from the first line, and the run has to find them wrong.
        resize(type_sample=1, text_block=16)

    @settings(UNSHRUNK, max_examples=30)
    @given(RECORDS)
    def check(records):
        reader = write_lines(records)
        shuffle = {"type": "assign_shards", "num_shards": 1, "shuffle": True}
        shuffled = job.through(reader, shuffle, to="jsonl")
        assert sorted(spelt(read_lines(shuffled))) == sorted(spelt(records))
        stored = job.through(reader)
        assert sum(pq.read_metadata(one).num_rows for one in stored.glob("*.parquet")) == len(
            records
        )
        back = job.through({"type": "read_parquet", "path": str(stored)}, to="jsonl")
        assert spelt(meant(read_lines(back))) == spelt(meant(records))

    check()


@pytest.mark.parametrize(
    ("usual", "late"),
    [
        ({"a": 1}, {}),
        ({"a": 1}, {"a": None}),
        ({"a": 0.5}, {"a": 3}),
        ({"a": 1}, {"a": 3.0}),
        ({"a": 1}, {"a": "n/a"}),
        ({"a": 1}, {"a": "7"}),
        ({"a": "x"}, {"a": 7}),
        ({"a": {"b": 1}}, {"a": {}}),
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}),
        ({"a": [1]}, {"a": [None, "x"]}),
        ({"a": [{"b": 1}]}, {"a": [{"b": None}, {}]}),
        ({"a": [1, "x"], "b": 1}, {"b": 1}),
        ({"a": None}, {"a": {}}),
    ],
    ids=json.dumps,
)
def test_a_value_beyond_the_sample_is_kept(job, resize, usual, late):
    resize(type_sample=1, text_block=256)
    records = [usual] * 200 + [late]
    reader = write_lines(records)
    assert JsonlSource(path="in.jsonl").plan().guessed
    assert spelt(read_lines(job.through(reader, to="jsonl"))) == spelt(records)
