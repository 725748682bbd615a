"""Taxi trips, as CSV, as TFRecord and as a Delta table."""

from __future__ import annotations

import io
import json
import random
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recordmill.cli.samples.files import Files, as_csv, as_jsonl
from recordmill.io_connectors.formats.tfrecord.encoder import encode_examples

_DELTA_TYPES = {"trip_id": "long", "user_id": "string", "fare": "double", "tipped": "boolean"}


def _trips() -> list[dict[str, Any]]:
    draw, trips = random.Random(0), []
    for number in range(400):
        miles = draw.randrange(2, 40) / 4
        trips.append(
            {
                "trip_id": number + 1,
                "user_id": f"u{draw.randrange(80)}",
                "started": datetime(2026, 1, 31) + timedelta(minutes=7 * number),
                "zip": draw.choice(["02139", "10001", "60614", "94110"]),
                "miles": miles,
                "fare": None if number % 20 == 19 else 3 + 2 * miles,
                "tipped": draw.random() < 0.6,
            }
        )
    return trips


def csv_file() -> Files:
    trips = _trips()
    rows = ((trip | {"tipped": str(trip["tipped"]).lower()}).values() for trip in trips)
    return {"trips.csv": as_csv(map(list, [trips[0], *rows]))}


def tfrecord_file() -> Files:
    batch = pa.RecordBatch.from_pylist(_trips()).select(["trip_id", "user_id", "miles"])
    return {"trips.tfrecord": b"".join(encode_examples(batch).to_pylist())}


def delta_table() -> Files:
    """The log is spelt out, since deltalake would put the time and random names into it."""
    fields = [
        {"name": name, "type": kind, "nullable": True, "metadata": {}}
        for name, kind in (_DELTA_TYPES | {"ds": "string"}).items()
    ]
    metadata = {
        "id": "00000000-0000-0000-0000-000000000000",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": ["ds"],
        "configuration": {},
    }
    log: list[Any] = [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}]
    log.append({"metaData": metadata})
    files = {}
    for day in ("2026-01-31", "2026-02-01"):
        table = pa.Table.from_pylist(
            [trip for trip in _trips() if str(trip["started"].date()) == day]
        )
        content, path = io.BytesIO(), f"ds={day}/part-0.parquet"
        pq.write_table(table.select(list(_DELTA_TYPES)), content)
        files[path] = content.getvalue()
        facts = {"path": path, "partitionValues": {"ds": day}, "size": len(files[path])}
        log.append({"add": facts | {"modificationTime": 0, "dataChange": True}})
    return files | {f"_delta_log/{0:020}.json": as_jsonl(log)}
