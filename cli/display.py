"""Printing rows, descriptions and warnings."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from recordmill.batches import joined_bytes
from recordmill.contracts import Context

_SHARDS_SHOWN = 20


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


class LiveWarnings(Context):
    """Prints each warning at once, for a command that has no end."""

    def warn(self, message: str, count: int = 1) -> None:
        print_warnings([message.replace("{count}", f"{count:,}")])


def print_rows(batches: Iterable[pa.RecordBatch], context: Context) -> None:
    from recordmill.io_connectors.formats.jsonl.sink import JsonlSink

    sink = JsonlSink(path="-")
    for batch in batches:
        if batch.num_rows:
            sys.stdout.buffer.write(joined_bytes(sink.encode(batch, context)))
            sys.stdout.buffer.flush()


def print_description(facts: Mapping[str, Any]) -> None:
    """As YAML, so that the `schema` block can be pasted."""
    for key, value in facts.items():
        if key not in ("schema", "shards", "warnings", "tensors"):
            print(f"{key}: {value}")
    if shards := facts.get("shards"):
        print(f"shards: {len(shards)}")
        for shard in shards[:_SHARDS_SHOWN]:
            print(f"  # {shard['path']}: {shard['rows']:,} rows, {shard['bytes']:,} bytes")
        if len(shards) > _SHARDS_SHOWN:
            print(f"  # and {len(shards) - _SHARDS_SHOWN:,} more")
    if "tensors" in facts:
        print("tensors:")
        for name, tensor in facts["tensors"].items():
            print(f"  {_yaml_key(name)}: {tensor['dtype']} {tensor['shape']}")
    if "schema" in facts:
        print("schema:")
        for name, kind in facts["schema"].items():
            print(f"  {_yaml_key(name)}: {_yaml_type(kind)}")
    print_warnings(facts.get("warnings", ()))


def _yaml_type(name: str) -> str:
    return json.dumps(name, ensure_ascii=False) if ":" in name else name


def _yaml_key(name: str) -> str:
    plain = re.fullmatch(r"[^\W\d][\w.]*", name) and name.lower() not in ("null", "true", "false")
    return name if plain else json.dumps(name, ensure_ascii=False)
