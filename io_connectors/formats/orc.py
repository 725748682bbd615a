"""`read_orc`."""

from __future__ import annotations

import importlib.resources
import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa
from pyarrow import orc

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.spark_times import orc_dates
from recordmill.io_connectors.codecs.typed_files import (
    TypedFileSource,
    part_splits,
    require_sound,
    require_uncompressed,
)
from recordmill.io_connectors.datasets.file_source import FileSplit
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.storage.compression import Codec

_TRANSACTIONAL = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"]


class OrcSource(TypedFileSource):
    """Reads ORC files, and of each only the columns that the job uses."""

    _wire_name = "OrcSource"
    format: ClassVar[str] = "orc"
    title: ClassVar[str] = "ORC"

    def _revision(self, *schemas: pa.Schema) -> int:
        # Spark's early dates were taken to be in today's calendar.
        return 2 if any("date32" in str(kind) for kind in schemas[0].types) else super()._revision()

    def plan_file(
        self, stream: Any, file: InputFile, codec: Codec, split_bytes: int
    ) -> tuple[pa.Schema, Sequence[FileSplit]]:
        require_uncompressed(file, codec, self.title)
        stored = orc.ORCFile(stream)
        if stored.schema.names[:-1] == _TRANSACTIONAL:
            raise DataError(
                "this belongs to a transactional Hive table, whose files hold changes and not "
                "rows. Export the table from Hive first.",
                file=file.name,
            )
        # However well a value is encoded, it takes about a word once it is read.
        size = max(file.size, 8 * stored.nrows * len(stored.schema))
        return stored.schema, part_splits(file, stored.nstripes, size, split_bytes, stored.nrows)

    def read_stored(
        self, stream: Any, split: Any, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        stored = orc.ORCFile(stream)
        # By name, pyarrow would take `a.b` for a struct's field.
        wanted = set(names)
        indices = [index for index, name in enumerate(stored.schema.names) if name in wanted] or [0]
        for stripe in range(stored.nstripes)[split.start : split.end]:
            batch = _stripe(stored, stripe, indices, split.file)
            if b"org.apache.spark.version" in (stored.metadata or {}):
                pairs = zip(batch.columns, batch.schema.names, strict=True)
                columns = [orc_dates(values, split.file, name) for values, name in pairs]
                batch = pa.record_batch(columns, schema=batch.schema)
            yield batch


def _with_time_zones(
    stored: orc.ORCFile, number: int, indices: list[int], file: str
) -> pa.RecordBatch:
    """Any timestamp needs the file of its writer's time zone, which many containers lack."""
    for may_retry in (True, False):
        try:
            return stored.read_stripe(number, indices)
        except (pa.ArrowException, OSError) as failure:
            if "time zone file" not in str(failure).lower():
                raise
        if may_retry:
            os.environ["TZDIR"] = str(importlib.resources.files("tzdata") / "zoneinfo")
    reason = "it was written in a time zone that is not known here. Upgrade the package `tzdata`."
    raise DataError(reason, file=file)


def _stripe(stored: orc.ORCFile, number: int, indices: list[int], file: str) -> pa.RecordBatch:
    try:
        batch = _with_time_zones(stored, number, indices, file)
    except pa.ArrowInvalid as failure:
        if "out of range for nanosecond" not in str(failure):
            raise
        if len(indices) > 1:
            for index in indices:
                _stripe(stored, number, [index], file)
        raise DataError(
            "a timestamp lies outside the years 1678 to 2261, which are all that pyarrow reads "
            "from ORC. Leave the column out with `select`, or store it as a date or as text.",
            file=file,
            column=stored.schema.names[indices[0]],
        ) from None
    # ORC does not check that its strings are UTF-8.
    require_sound(batch)
    return batch
