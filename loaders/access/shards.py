"""Our own shards, whose rows can be found through their indexes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa

from recordmill.batches import concat, edges_of
from recordmill.contracts import SourcePlan
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSource, stored_columns
from recordmill.loaders.access.base import Numbers


class Shards:
    def __init__(self, source: FileSource, plan: SourcePlan, schema: pa.Schema) -> None:
        """The plan has one split for each shard."""
        self.source, self.schema, self.stored = source, schema, stored_columns(schema)
        self.splits: Sequence[Any] = plan.splits
        self.files = [split.input for split in list[Any](plan.splits)]
        self.edges = edges_of([file.rows for file in self.files])
        self.path = next((file.path for file in self.files if not storage.is_local(file.path)), "/")
        self._from_folders = source.split_constants(plan)

    def whole(
        self, batches: Iterable[pa.RecordBatch], rows: int, shards: Callable[[], Numbers]
    ) -> pa.RecordBatch:
        """The decoded rows, with the columns that folders give. `shards` gives each one's."""
        try:
            decoded = list(batches)
        except DataError as error:
            # The places are those in the gathered bytes.
            raise DataError(
                error.reason, file=self._naming(shards()), column=error.column
            ) from None
        if sum(map(len, decoded)) != rows:
            raise self.damage(int(shards()[0]), "its index does not fit it")
        batch = concat(decoded)
        if self._from_folders is None:
            return batch
        folders = self._from_folders.take(shards())
        columns = [
            (folders if name in folders.schema.names else batch)[name] for name in self.schema.names
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _naming(self, shards: Numbers) -> str:
        name: str = self.files[shards[0]].name
        return name if (shards == shards[0]).all() else storage.parent_of(name)

    def damage(self, shard: int, what: str, **location: int) -> DataError:
        reason = f"{what}. Restore the shard and its index, or write the dataset again."
        return DataError(reason, file=self.files[shard].name, **location)  # type: ignore[arg-type]
