"""Texts that describe data or jobs: type names, manifests, fitted files and configs."""

import contextlib
import functools
import json
import tempfile
from pathlib import Path

import pyarrow as pa

import recordmill
from recordmill.io_connectors.datasets.manifest import MANIFEST
from recordmill.pipelines.config import params
from recordmill.pipelines.config.document import parse_document
from recordmill.schema import parse_type, present_name, type_name
from recordmill.transforms.fitted.vocabulary_file import load_ids
from tests.fuzz.inputs import misshapen, mutated, sometimes, stored
from tests.loaders.formats import written
from tests.workbench import contents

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


def fuzz_manifests(rng, folder):
    formats = ["tfrecord", "csv", "jsonl", "arrow", "parquet", "megatron", "webdataset", "fixed"]
    files = _dataset(rng.choice(formats))
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        stored(folder, name, content)
    stored(folder, MANIFEST, json.dumps(misshapen(rng, json.loads(files[MANIFEST]))).encode())
    data = recordmill.open_dataset(folder)
    data.to_arrow().validate(full=True)
    data.take(range(len(data))[:4], output="arrow").validate(full=True)


def fuzz_vocabulary_files(rng, folder):
    column = {"size": 2, "group": "c", "unknown_id": 3}
    header = {"format_version": 2, "step": "vocabulary", "unknown": "last", "reserved": ["<s>"]}
    header = sometimes(rng, 0.5, misshapen, header | {"columns": {"c": column}})
    entries = [json.dumps(misshapen(rng, {"column": "c", "value": own})) for own in "ab"]
    content = json.dumps(header)[:-1] + ', "values": [\n' + ",\n".join(entries) + "\n]}\n"
    path = stored(folder, "v.json", sometimes(rng, 0.3, mutated, content.encode(), [b""]))
    for name, ids in load_ids(str(path)).items():
        assert len(ids.encode(pa.array(["a", "z", None]), name, counts=True)[0]) == 3


def fuzz_configs(rng, folder):
    content = mutated(rng, _CONFIG, [_CONFIG], b"${}[]&*!%:-|>?#'\"\n\t .\\")
    values = {"day": "2026-01-31", "n": -1, "names": ["a", "b"]}
    escape = rng.choice([params.as_text, params.as_sql, params.as_path])
    params.substitute(parse_document(content).content, values, (), escape)
