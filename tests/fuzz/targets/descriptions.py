"""Texts that describe data or jobs: type names, manifests, fitted files, SQL and configs."""

import contextlib
import functools
import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordmill
from recordmill import DataError, StorageError
from recordmill.io_connectors import ArrowSource, ParquetSource
from recordmill.io_connectors.datasets.manifest import MANIFEST
from recordmill.io_connectors.tables.sql.address import parse_url
from recordmill.io_connectors.tables.sql.statement import of_query
from recordmill.pipelines.config import params
from recordmill.pipelines.config.document import parse_document
from recordmill.schema import parse_type, present_name, type_name
from recordmill.transforms.fitted.bucketize import Bucketize
from recordmill.transforms.fitted.header import VALUES_FOLLOW, file_header
from recordmill.transforms.fitted.scale import Scale
from recordmill.transforms.fitted.target_means import load_means
from recordmill.transforms.fitted.vocabulary_file import load_ids
from tests.fuzz.inputs import misshapen, mutated, read, sometimes, stored
from tests.loaders.formats import written
from tests.support.workbench import contents

_TYPES = [
    b'struct<a: list<int8[3]>, "b\\n:": map<string, decimal(9,2)>>',
    b"struct<x: fixed_size_list<item: double>[2] not null, y: timestamp[us, tz=UTC]>",
    b"list<duration[ms]>",
]
_CONFIG = b"""\
params: &own {day: 2026-01-31, n: -1_0, x: .inf, names: [a, 'b']}
steps:
  - <<: *own
    path: "logs/${day-2..day:%Y/%m/%d}/$${x}"
    where: |
      a = '${names}' and b > ${n}
"""


def fuzz_type_names(rng, folder):
    name = mutated(rng, rng.choice(_TYPES), _TYPES, b'<>[](),: "\\09').decode(errors="ignore")
    kind = None
    # Its callers say which option or file the name came from.
    with contextlib.suppress(ValueError):
        kind = parse_type(present_name(name))
    assert kind is None or parse_type(type_name(kind)) == kind


@functools.cache
def _dataset(format):
    with tempfile.TemporaryDirectory() as folder:
        written(Path(folder, "out"), 4, format, shards=2)
        return contents(Path(folder, "out"))


def _changed(rng, value):
    while (other := misshapen(rng, value)) == value:
        pass
    return other


def fuzz_manifests(rng, folder):
    formats = ["tfrecord", "csv", "jsonl", "arrow", "parquet", "megatron", "webdataset", "fixed"]
    files = _dataset(rng.choice(formats))
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        stored(folder, name, content)
    # One part at a time, or nearly all would be refused for a missing key.
    described = json.loads(files[MANIFEST])
    key = rng.choice([*described, *["options", "schema", "shards"] * 3])
    described[key] = _changed(rng, described[key])
    stored(folder, MANIFEST, json.dumps(described).encode())
    data = recordmill.open_dataset(folder)
    data.to_arrow().validate(full=True)
    data.take(range(len(data))[:4], output="arrow").validate(full=True)


def _fitted_file(rng, folder, header, entries=None):
    header = sometimes(rng, 0.6, misshapen, header)
    content = json.dumps(header)
    if entries:
        lines = ",\n".join(json.dumps(sometimes(rng, 0.3, misshapen, own)) for own in entries)
        content = f"{content[:-1]}{VALUES_FOLLOW}\n{lines}\n]}}\n"
    return str(stored(folder, "f.json", sometimes(rng, 0.2, mutated, content.encode(), [b""])))


def fuzz_vocabulary_files(rng, folder):
    columns = {"c": {"size": 2, "group": "c", "unknown_id": 3}}
    header = file_header("vocabulary", columns, 2, unknown="last", reserved=rng.choice([1, ["s"]]))
    path = _fitted_file(rng, folder, header, [{"column": "c", "value": own} for own in "ab"])
    for name, ids in load_ids(path).items():
        found = ids.encode(pa.array(["a", "z", None]), name, counts=True)[0]
        assert found.type == pa.int64() and found.null_count == 1


def fuzz_target_files(rng, folder):
    sums = {"counts": [1, 2], "sums": [0.5, 1.0]}
    header = file_header("target_encode", {"c": {"size": 2}}, target="t", smoothing=1.0, **sums)
    path = _fitted_file(rng, folder, header, [{"column": "c", "value": own} | sums for own in "ab"])
    for means in load_means(path).values():
        assert len(means.values[means.places.find(pa.array(["a", "z"]))]) == 2


def fuzz_number_files(rng, folder):
    step, column = rng.choice(
        [(Scale, {"subtract": 1.5, "divide": 2.0}), (Bucketize, {"edges": [0.0, 1.5]})]
    )
    path = _fitted_file(rng, folder, file_header(step._kind, {"c": column}))
    for apply in step._load(path).values():
        assert apply(pa.array([1.0, None, 3.0])).null_count == 1


def fuzz_pandas_notes(rng, folder):
    note = {"kind": "range", "name": "n", "start": 0, "stop": 4, "step": 2}
    notes = misshapen(rng, {"index_columns": [_changed(rng, note)]})
    table = pa.table({"a": [1, 2]}, metadata={"pandas": json.dumps(notes)})
    pq.write_table(table, folder / "in.parquet")
    with pa.ipc.new_file(folder / "in.arrow", table.schema) as writer:
        writer.write(table)
    sources = ParquetSource(path=folder / "in.parquet"), ArrowSource(path=folder / "in.arrow")
    assert read(rng.choice(sources))["a"] == table["a"]


def fuzz_checkpoint_states(rng, folder):
    state = b'model_checkpoint_path: "gr\\303\\266\\303\\237e-1"\n'
    stored(folder, "checkpoint", mutated(rng, state, [state], b'\\"\n0378xuN'))
    with pytest.raises((DataError, StorageError)):
        recordmill.CheckpointReader(folder)


def fuzz_sql(rng, folder):
    query = b"select ':a', $t$;$t$, x::int /* ? */ from t where a = :a and b = $1 -- ;"
    url = b"postgresql://me:p%40ss@127.0.0.1:5432/db?sslmode=disable&sslpassword=x"
    query, url = (
        mutated(rng, own, [own], b"'\"$?:;-/*@&=%\n9").decode(errors="ignore")
        for own in (query, url)
    )
    if rng.random() < 0.5:
        assert "sslpassword=x" not in parse_url(url).public.partition("?")[2].split("&")
    else:
        assert of_query(query, rng.choice([[1], {"a": 1}]), rng.choice("$?")).parameters == (1,)


def fuzz_configs(rng, folder):
    content = mutated(rng, _CONFIG, [_CONFIG], b"${}[]&*!%:-|>?#'\"\n\t .\\")
    values = {"day": "2026-01-31", "n": -1, "names": ["a", "b"]}
    escape = rng.choice([params.as_text, params.as_sql, params.as_path])
    params.substitute(parse_document(content).content, values, (), escape)
