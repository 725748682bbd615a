"""JSON files written and read by Python's own `json`."""

import json
from pathlib import Path

from tests.workbench import manifest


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
