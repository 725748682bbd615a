"""What pandas, Polars, DuckDB and Spark put in a Parquet file that Arrow alone would misread."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordmill.contracts import Context
from recordmill.errors import DataError
from recordmill.io_connectors.codecs.flattening import leaves
from recordmill.io_connectors.codecs.value_text import MICROS_A_DAY
from recordmill.schema import parts

INTERVAL = pa.duration("ms")
_FIRST_JULIAN_DAY = -2_440_588 * MICROS_A_DAY
# Spark's old calendar differs for dates before 1582-10-15, and its time zones before 1900.
_GREGORIAN_DAY, _YEAR_1900 = -141_427, -25_567 * MICROS_A_DAY


@dataclass(frozen=True)
class RangeIndex:
    """pandas keeps evenly spaced ids, once they are the index, in the footer alone."""

    name: str
    values: range

    def part(self, first_row: int, rows: int) -> pa.Array:
        own = self.values[first_row : first_row + rows]
        return pa.array(np.arange(rows, dtype=np.int64) * own.step + own.start)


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


def opaque_columns(file: pq.ParquetFile) -> Iterator[str]:
    """A warning for each column that is read as it is stored, which is not what it means."""
    for path in set(interval_columns(file)) - set(file.schema_arrow.names):
        yield f"'{path}' holds intervals, which are read as bytes. Write them as seconds instead."
    for field in file.schema_arrow:
        extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
        if getattr(field.type, "extension_name", extension) == "pandas.period":
            yield (
                f"column '{field.name}' holds pandas periods, which are read as their count since "
                "1970. For dates, write it after `.dt.to_timestamp()`."
            )
        if any(map(_is_variant, parts(field.type))):
            yield (
                f"column '{field.name}' holds variants, which are read as their encoded parts. "
                "For their values, write it as JSON."
            )


def _is_variant(kind: pa.DataType) -> bool:
    return (
        pa.types.is_struct(kind)
        and kind.names in (["metadata", "value"], ["metadata", "value", "typed_value"])
        and kind.field(0).type == kind.field(1).type == pa.binary()
    )


class SparkTimes:
    """Checks the dates and timestamps that only Spark itself would read back right."""

    def __init__(self, file: pq.ParquetFile, name: str) -> None:
        footer = file.metadata.metadata or {}
        version = footer.get(b"org.apache.spark.version", b"3")
        self._file = name
        self._has_int96 = any(leaf.physical_type == "INT96" for leaf in file.schema)
        self._old_calendar = version.startswith((b"1.", b"2.")) or any(
            key.startswith(b"org.apache.spark.legacy") for key in footer
        )

    def check(self, values: pa.Array, column: str, context: Context) -> None:
        for leaf in leaves(values) if self._has_int96 or self._old_calendar else ():
            if leaf.type == pa.date32():
                self._warn(leaf.view(pa.int32()), _GREGORIAN_DAY, column, context)
            elif pa.types.is_timestamp(leaf.type) and leaf.type.unit in ("us", "ms"):
                counts, scale = leaf.view(pa.int64()), 1000 if leaf.type.unit == "ms" else 1
                if self._has_int96 and pc.less(counts, _FIRST_JULIAN_DAY // scale).true_count:
                    raise DataError(
                        "an INT96 timestamp is so far from today that its day number overflowed. "
                        "In Spark, set outputTimestampType to TIMESTAMP_MICROS and write it again.",
                        file=self._file,
                        column=column,
                    )
                self._warn(counts, _YEAR_1900 // scale, column, context)

    def _warn(self, counts: pa.Array, first_safe: int, column: str, context: Context) -> None:
        if self._old_calendar and (early := pc.less(counts, first_safe).true_count):
            context.warn(
                f"column '{column}': {{count}} early value(s) are in Spark's legacy calendar, and "
                "may be some days off. Write the file with the rebase modes set to CORRECTED.",
                early,
            )
