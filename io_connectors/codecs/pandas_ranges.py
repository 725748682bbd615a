"""A pandas index of evenly spaced integers, which pandas stores as a note and not as a column."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa


def named_ranges(schema: pa.Schema, count_rows: Callable[[], int]) -> dict[str, range]:
    """Each such index that has a name. One without only numbers the rows."""
    try:
        ranges = {
            str(note["name"]): range(note["start"], note["stop"], note["step"])
            for note in (schema.pandas_metadata or {}).get("index_columns", [])
            if isinstance(note, dict) and note["name"] not in (None, *schema.names)
        }
        sizes = {name: len(values) for name, values in ranges.items()}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return {}
    # The note outlives a filter on the table, and pandas then ignores it too.
    return {name: values for name, values in ranges.items() if sizes[name] == count_rows()}


def with_range_fields(schema: pa.Schema, ranges: Iterable[str]) -> pa.Schema:
    return pa.schema([*schema, *((name, pa.int64()) for name in ranges)], schema.metadata)


def with_ranges(
    batches: Iterable[pa.RecordBatch], ranges: Mapping[str, range]
) -> Iterator[pa.RecordBatch]:
    """All of a frame's batches, with each range as a column."""
    seen = 0
    for batch in batches:
        for name, whole in ranges.items():
            part = whole[seen : seen + batch.num_rows]
            batch = batch.append_column(name, pa.array(np.arange(part.start, part.stop, part.step)))
        seen += batch.num_rows
        yield batch
