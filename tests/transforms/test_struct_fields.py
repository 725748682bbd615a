"""A struct's field works wherever a column does, and gives what the flat column would."""

import pyarrow as pa
import pytest

import recordmill
from tests.support.json_files import write_lines

FLAT = {"dwell": [1.5, None, 3.0, 1.5], "page": ["a", "b", "a", None], "n": [1, 2, 2, 1]}
STEPS = [
    {"type": "fill_null", "columns": {"ev.dwell": 0}},
    {"type": "cast", "columns": {"ev.n": "string"}},
    {"type": "select", "columns": ["id", "ev.dwell"]},
    {"type": "select", "drop": "ev.page"},
    {"type": "select", "columns": [{"page": "ev.page"}]},
    {"type": "deduplicate", "key": "ev.dwell"},
    {"type": "sort", "by": "ev.dwell desc"},
    {"type": "hash", "columns": "ev.page", "buckets": 100},
    {"type": "vocabulary", "columns": "ev.page", "fit_on": "rows"},
    {"type": "scale", "columns": "ev.dwell", "fit_on": "rows"},
    {"type": "bucketize", "columns": "ev.dwell", "edges": [2]},
    {"type": "target_encode", "columns": "ev.page", "target": "ev.n", "fit_on": "rows"},
    {"type": "check", "columns": {"ev.dwell": {"min": 1, "max_mean": 5}}, "unique": ["id", "ev.n"]},
    {"type": "sample", "fraction": 0.99, "key": "ev.n"},
    {"type": "assign_shards", "num_shards": 2, "by": "key", "key": "ev.n"},
    {"type": "group_by", "key": "ev.n", "columns": {"rows": "count(*)"}},
]


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS, ids=lambda step: step["type"])
def test_against_the_flat_columns(job, step):
    flat = job.parquet("flat.parquet", id=range(4), **{f"ev.{n}": v for n, v in FLAT.items()})
    nested = job.parquet("nested.parquet", id=range(4), ev=pa.table(FLAT).to_struct_array())
    wanted, found = (job.table(one | {"name": "rows"}, step) for one in (flat, nested))
    assert found.flatten().to_pylist() == wanted.to_pylist()


def test_a_failed_check_names_the_field(job):
    reader = job.parquet(ev=pa.table(FLAT).to_struct_array())
    with pytest.raises(recordmill.DataError, match=r"'ev\.dwell' has 2 value"):
        job.through(reader, {"type": "check", "columns": {"ev.dwell": {"min": 2}}})


@pytest.mark.slow
def test_the_advice_on_a_null_in_a_list_works(job):
    reader = job.parquet(id=[1], ev=[[{"dwell": 1.5}, {"dwell": None}]])
    with pytest.raises(recordmill.DataError, match="to json"):
        job.through(reader, to="tfrecord")
    out = job.through(reader, {"type": "cast", "columns": {"ev": "json"}}, to="tfrecord")
    stored = recordmill.open_dataset(out).to_arrow()["ev"].to_pylist()
    assert stored == ['[{"dwell":1.5},{"dwell":null}]']


@pytest.mark.slow
def test_the_advice_on_tokenizing_a_nested_column_works(job, model_file):
    reader = write_lines([{"doc": {"text": "red fox"}}])
    step = {"type": "tokenize", "tokenizer": "google-bert/bert-base-uncased"}
    with pytest.raises(recordmill.ConfigError, match=r"doc\.text"):
        job.through(reader, step | {"text": "doc"})
    wanted = job.table(write_lines([{"t": "red fox"}], "flat.jsonl"), step | {"text": "t"})
    assert job.table(reader, step | {"text": "doc.text"})["input_ids"] == wanted["input_ids"]
