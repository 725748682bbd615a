"""The dates and timestamps that only Spark itself would read back right."""

from __future__ import annotations

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.flattening import leaves
from recordmill.io_connectors.codecs.value_text import MICROS_A_DAY

_JULIAN_DAY_OF_1970 = 2_440_588
# Spark's old calendar differs for dates before 1582-10-15, and its time zones before 1900.
_GREGORIAN_DAY, _YEAR_1900 = -141_427, -25_567 * MICROS_A_DAY


class SparkTimes:
    def __init__(self, file: pq.ParquetFile, name: str, as_stored: bool) -> None:
        footer = {} if as_stored else file.metadata.metadata or {}
        version = footer.get(b"org.apache.spark.version", b"")
        self._file = name
        self._has_int96 = any(leaf.physical_type == "INT96" for leaf in file.schema)
        self._old_dates = (
            version.startswith((b"1.", b"2.")) or b"org.apache.spark.legacyDateTime" in footer
        )
        old_int96 = (
            version.startswith((b"1.", b"2.", b"3.0.")) or b"org.apache.spark.legacyINT96" in footer
        )
        self._old_timestamps = old_int96 if self._has_int96 else self._old_dates
        self._instants = [leaf.path for leaf in file.schema if _is_instant(leaf)]

    def as_meant(self, values: pa.Array, column: str) -> pa.Array:
        """A column of dates in today's calendar. Raises for others that are not in it."""
        if self._old_dates and values.type == pa.date32():
            return _rebased(values)
        for leaf in leaves(values) if self._has_int96 or self._old_dates else ():
            if self._old_dates and leaf.type == pa.date32():
                self._refuse_before(leaf.view(pa.int32()), _GREGORIAN_DAY, column)
            elif pa.types.is_timestamp(leaf.type) and leaf.type.unit in ("us", "ms"):
                counts, scale = leaf.view(pa.int64()), 1000 if leaf.type.unit == "ms" else 1
                first_day = -_JULIAN_DAY_OF_1970 * MICROS_A_DAY // scale
                if self._has_int96 and pc.less(counts, first_day).true_count:
                    raise DataError(
                        "an INT96 timestamp is so far from today that its day number overflowed. "
                        "In Spark, set outputTimestampType to TIMESTAMP_MICROS and write it again.",
                        file=self._file,
                        column=column,
                    )
                if self._old_timestamps and self._has_instants(column):
                    self._refuse_before(counts, _YEAR_1900 // scale, column)
        return values

    def _has_instants(self, column: str) -> bool:
        return any(f"{path}.".startswith(f"{column}.") for path in self._instants)

    def _refuse_before(self, counts: pa.Array, first_safe: int, column: str) -> None:
        if pc.less(counts, first_safe).true_count:
            raise DataError(
                "an early value is in Spark's legacy calendar, and may be some days off. Write "
                "the file with Spark's rebase modes set to CORRECTED, or set "
                "`keep_legacy_calendar: true` to read such values as they are stored.",
                file=self._file,
                column=column,
            )


def orc_dates(values: pa.Array, file: str, column: str) -> pa.Array:
    """Of a column that Spark wrote to ORC, where it always uses its old calendar."""
    if values.type == pa.date32():
        return _rebased(values)
    for leaf in (leaf for leaf in leaves(values) if leaf.type == pa.date32()):
        if pc.less(leaf.view(pa.int32()), _GREGORIAN_DAY).true_count:
            raise DataError(
                "a nested date before 1582 is in Spark's legacy calendar, and would be some days "
                "off. Leave the column out with `select`, or have Spark write Parquet.",
                file=file,
                column=column,
            )
    return values


def _is_instant(leaf: pq.ColumnSchema) -> bool:
    """Spark stores a timestamp with no zone in today's calendar, whatever the footer says."""
    if leaf.logical_type.type == "TIMESTAMP":
        return bool(json.loads(leaf.logical_type.to_json())["isAdjustedToUTC"])
    return bool(leaf.physical_type == "INT96")


def _rebased(dates: pa.Array) -> pa.Array:
    """Early days with the year, month and day that they had in the Julian calendar."""
    counts = dates.view(pa.int32())
    is_early = pc.less(counts, _GREGORIAN_DAY)
    if not is_early.true_count:
        return dates
    # From 1 March 4801 BC, so that a leap day ends its year.
    days = counts.fill_null(0).to_numpy().astype(np.int64) + _JULIAN_DAY_OF_1970 + 32_082
    years = (4 * days + 3) // 1461
    march = ((years - 4800 - 1970) * 12 + 2).astype("datetime64[M]").astype("datetime64[D]")
    rebased = march.astype(np.int64) + days - 1461 * years // 4
    return pc.if_else(is_early, pa.array(rebased.astype(np.int32)), counts).view(pa.date32())
