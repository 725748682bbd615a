"""What pandas, Polars, DuckDB and Spark put in a Parquet file that Arrow alone would misread."""

from __future__ import annotations

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.value_text import MICROS_A_DAY
from recordmill.schema import parts, standard_type, type_name

INTERVAL = pa.duration("ms")


@dataclass(frozen=True)
class RangeIndex:
    """pandas keeps evenly spaced ids, once they are the index, in the footer alone."""

    name: str
    values: range

    def part(self, first_row: int, rows: int) -> pa.Array:
        numbers = self.values[first_row : first_row + rows]
        return pa.array(np.arange(rows, dtype=np.int64) * numbers.step + numbers.start)


def range_index(file: pq.ParquetFile) -> RangeIndex | None:
    try:
        (index,) = json.loads((file.metadata.metadata or {})[b"pandas"])["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
        # Other programs copy the footer to files with other rows.
        holds = len(values) == file.metadata.num_rows and str(name) not in file.schema_arrow.names
    except (KeyError, ValueError, TypeError, OverflowError):
        return None
    return RangeIndex(str(name), values) if holds and name is not None else None


def interval_columns(file: pq.ParquetFile) -> list[str]:
    """Dotted paths. Arrow gives such a column as its twelve bytes."""
    return [leaf.path for leaf in file.schema if leaf.converted_type == "INTERVAL"]


def as_durations(raw: pa.Array, file: str, column: str) -> pa.Array:
    data = raw.fill_null(bytes(12))
    words = np.frombuffer(data.buffers()[1], "<u4", 3 * len(data), 12 * data.offset)
    months, days, millis = words.reshape(-1, 3).astype(np.int64).T
    if months.any():
        raise DataError(
            "an interval counts months, which have no fixed length. Write it as days or as text, "
            "or declare it as bytes in `schema`.",
            file=file,
            column=column,
        )
    return pa.array(
        days * (MICROS_A_DAY // 1000) + millis, INTERVAL, mask=np.asarray(raw.is_null())
    )


def opaque_columns(file: pq.ParquetFile) -> dict[str, str]:
    """The columns whose stored values are not what they mean, each with the reason to refuse it."""
    nested = set(interval_columns(file)) - set(file.schema_arrow.names)
    holdings = {}
    for field in file.schema_arrow:
        extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
        if any(path.startswith(f"{field.name}.") for path in nested):
            holdings[field] = "intervals, which are bytes here. Write them as seconds"
        elif getattr(field.type, "extension_name", extension) == "pandas.period":
            holdings[field] = (
                "pandas periods, which are counts since 1970. Write it after `.dt.to_timestamp()`"
            )
        elif any(map(_is_variant, parts(field.type))) and "(Variant" in str(file.schema):
            holdings[field] = "variants, which are encoded. Write it as JSON"
    return {
        field.name: f"it holds {holding}, or leave it out with `select`. To read what is stored, "
        f"declare it in `schema` as {type_name(standard_type(field.type))}."
        for field, holding in holdings.items()
    }


def _is_variant(kind: pa.DataType) -> bool:
    return (
        pa.types.is_struct(kind)
        and kind.names in (["metadata", "value"], ["metadata", "value", "typed_value"])
        and kind.field(0).type == kind.field(1).type == pa.binary()
    )
