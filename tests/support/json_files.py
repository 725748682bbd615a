"""JSON files written and read by Python's own `json`."""

import json
from pathlib import Path

import pyarrow as pa

from recordmill.io_connectors.codecs._cells import Kind, classify
from tests.support.workbench import manifest


def write_lines(records, name="in.jsonl", **options):
    """Writes the file and gives the step that reads it."""
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return {"type": "read_jsonl", "path": name, **options}


def read_lines(folder):
    shards = [Path(folder) / shard["path"] for shard in manifest(folder)["shards"]]
    return [json.loads(line) for shard in shards for line in shard.read_bytes().splitlines()]


def spelt(records):
    """As text, since in Python 3, 3.0 and True are equal."""
    return [json.dumps(record, sort_keys=True) for record in records]


def meant(value):
    """Without what a typed column does not keep: how a missing value or a whole number is spelt."""
    if isinstance(value, dict):
        return {key: meant(inner) for key, inner in value.items() if meant(inner) is not None}
    if isinstance(value, list):
        return list(map(meant, value))
    if isinstance(value, str):
        return None if classify(pa.array([value]))[0] == Kind.MARKER else value
    return int(value) if isinstance(value, float) and value.is_integer() else value
