"""Every writer holds every type, or says at `plan` what to do, with advice that works."""

import datetime
import decimal
import json
import re
import uuid

import numpy as np
import pyarrow as pa
import pytest
import yaml

import recordmill
from recordmill.cli.main import exit_code
from recordmill.schema import parse_type
from tests.support.json_files import read_lines

VALUES = {
    "uint8": 200,
    "decimal(5,2)": decimal.Decimal("-1.50"),
    "bytes": b"\xff\0",
    "date": datetime.date(1, 1, 1),
    "timestamp": datetime.datetime(9999, 12, 31, 1, tzinfo=datetime.UTC),
    "duration[us]": datetime.timedelta(seconds=-90.5),
    "time64[us]": datetime.time(1, 2, 3, 4),
    "uuid": uuid.UUID(int=5).bytes,
    "json": '{"a":[1,"x",null]}',
    "list<json>": ["1", '"x"'],
    "list<bytes>": [b"a,b"],
    "list<list<list<int64>>>": [[[1], []]],
    "float32[2]": [0.5, 1.5],
    "struct<>": {},
    "struct<a: struct<>, b: int64>": {"a": {}, "b": 1},
    "list<struct<a: string, b: list<int64>>>": [{"a": "x", "b": [1]}],
    "map<string, float64>": [("k", 1.5)],
    "map<int64, list<string>>": [(1, ["a"])],
}
WRITERS = ["parquet", "arrow", "jsonl", "csv", "tfrecord", "delta"]


def column(name):
    kind = parse_type(name)
    stored = parse_type(name.replace("json", "string")) if name != "uuid" else pa.binary(16)
    return pa.array([VALUES[name], None], stored).cast(kind)


def reader_of(job, **columns):
    table, path = pa.table({"id": range(2), **columns}), job.folder / "in.arrow"
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return {"type": "read_arrow", "path": str(path)}


def there_and_back(job, to, *steps):
    place = str(job.folder / f"stored{len(steps)}")
    where = {"table" if to == "delta" else "path": place}
    job.run(*steps, {"type": f"write_{to}", **where})
    return read_lines(job.through({"type": f"read_{to}", **where}, to="jsonl"))


def leaves(value):
    """What a value holds, however a format has laid it out."""
    if isinstance(value, str) and value[:1] in '{["':
        return leaves(json.loads(value))
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return [leaf for one in inner for leaf in leaves(one)]
    return [] if value is None else [str(value)]


@pytest.mark.slow
@pytest.mark.parametrize("to", WRITERS)
def test_each_writer(job, to):
    columns = {f"c{number}": column(name) for number, name in enumerate(VALUES)}
    reader, casts = reader_of(job, **columns), {}
    wanted = read_lines(job.through(reader, to="jsonl"))
    while True:
        try:
            cast = [{"type": "cast", "columns": casts}] if casts else []
            found = there_and_back(job, to, reader, *cast)
            break
        except recordmill.ConfigError as refusal:
            name = re.search(r"column '(c\d+)", str(refusal))[1]
            assert "to json" in str(refusal) and name not in casts
            casts[name] = "json"
    if to in ("parquet", "arrow", "jsonl", "csv"):
        assert found == wanted
    for name in columns:
        own = [value for key, value in found[0].items() if key.partition(".")[0] == name]
        assert own and set(leaves(wanted[0][name])) <= set(leaves(own)), name
    assert leaves(found[1]) == ["1"]


def test_a_map_in_tfrecord_is_its_keys_and_values(job, tf):
    out = job.through(reader_of(job, m=column("map<string, float64>")), to="tfrecord")
    record = next(iter(tf.data.TFRecordDataset([str(path) for path in out.glob("part-*")])))
    features = tf.train.Example.FromString(record.numpy()).features.feature
    assert features["m.key"].bytes_list.value == [b"k"]
    assert features["m.value"].float_list.value == [1.5]


@pytest.mark.slow
@pytest.mark.parametrize("to", ["csv", "jsonl"])
@pytest.mark.parametrize("days", [-719_163, 2_932_897, 105_000_000])
@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_a_year_that_would_not_read_back_fails_the_run(job, to, days, kind):
    counts = (
        pa.array([0, days], pa.int32()) if kind == "date" else pa.array([0, days * 86_400 * 10**6])
    )
    reader = reader_of(job, when=counts.view(parse_type(kind)))
    with pytest.raises(recordmill.DataError, match=r"'when'.*cast the column to int64"):
        job.through(reader, to=to)
    assert not list(job.folder.glob("out*/part-*"))
    job.through(reader, {"type": "cast", "columns": {"when": "int64"}}, to=to)
    assert job.summary.outputs[0].rows == 2


def test_the_schema_of_every_type_can_be_pasted(job, capsys):
    columns = {f"c{number}": column(name) for number, name in enumerate(VALUES)}
    reader = reader_of(job, **columns)
    assert not exit_code(["inspect", reader["path"]])
    shown = capsys.readouterr().out
    pasted = yaml.safe_load(shown[shown.index("schema:") :])
    assert list(pasted["schema"].values()) == ["int64", *VALUES]
    out = job.through(reader | pasted, to="arrow")
    assert recordmill.open_dataset(out).to_arrow().drop_columns("id").equals(pa.table(columns))


@pytest.mark.parametrize("to", sorted(set(WRITERS) - {"arrow"}))
def test_a_type_with_no_form_is_refused_at_plan(job, to):
    reader = reader_of(job, span=pa.array([pa.MonthDayNano([1, 0, 0])] * 2))
    with pytest.raises(recordmill.ConfigError, match=r"'span'.*\. Leave it out with `select`"):
        there_and_back(job, to, reader)


def test_every_type_is_loaded_as_numpy(job):
    columns = {name: column(name) for name in VALUES} | {"unknown": pa.nulls(2)}
    (batch,) = recordmill.open_dataset(reader_of(job, **columns)["path"]).batches(2)
    for name in columns:
        assert np.all(batch[name].mask[1]) and np.any(batch[name].mask[0]) == (name == "unknown")
