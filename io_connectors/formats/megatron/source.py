"""`read_megatron`."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import joined_bytes, value_offsets
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.datasets.manifest import reporting_damage
from recordmill.io_connectors.datasets.row_index import Records
from recordmill.io_connectors.formats.megatron.index import Index
from recordmill.schema import is_list, is_number

_DOCUMENTS_AT_ONCE = 1 << 16
_MOST_DOCUMENT_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class MegatronSplit(FileSplit):
    """Its `start` and `end` count documents."""

    index: Index


def _data_file(path: str) -> str:
    """The `.bin` that a prefix or an `.idx` stands for."""
    if path.endswith(".idx"):
        return path.removesuffix(".idx") + ".bin"
    is_prefix = not path.endswith(".bin") and not storage.exists(path)
    return f"{path}.bin" if is_prefix and storage.exists(f"{path}.idx") else path


class MegatronSource(FileSource):
    """Reads each document as a list of token ids. `path` may be the prefix of a `.bin` and
    `.idx`."""

    _wire_name = "MegatronSource"
    format: ClassVar[str] = "megatron"

    compression: Literal["none"] | None = None
    """Megatron's files are never compressed."""
    column: str | None = None
    """The column's name. By default what the manifest says, or else `input_ids`."""

    @pydantic.field_validator("path")
    @classmethod
    def _data_files_of(cls, paths: list[str]) -> list[str]:
        return list(map(_data_file, paths))

    @property
    def _reads_by_index(self) -> bool:
        return True

    def _rows_of(
        self, split: Any, header: bytes, records: Records, schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        edges = value_offsets(records.values)
        yield _documents(joined_bytes(records.values), edges - edges[0], split.index.dtype, schema)

    def _data_files(self, files: list[InputFile]) -> list[InputFile]:
        data_files = [file for file in files if file.path.endswith(".bin")]
        paths = {file.path for file in data_files}
        for file in files:
            if not data_files or (
                file.path.endswith(".idx") and _data_file(file.path) not in paths
            ):
                raise DataError(
                    "this has no Megatron .bin of the same name. Check the path.", file=file.name
                )
        return data_files

    def plan_files(self, listing: Listing) -> SourcePlan:
        size = self.split_size(listing)
        by_file = storage.in_parallel(lambda file: _splits(file, size), listing.files, self.path[0])
        dtype = np.result_type(np.int32, *(splits[0].index.dtype for splits in by_file))
        stored = pa.field("input_ids", pa.list_(pa.from_numpy_dtype(dtype)))
        if listing.manifest:
            with reporting_damage(self.path[0]):
                (stored,) = listing.manifest.arrow_schema
                if not (is_list(stored.type) and is_number(stored.type.value_type)):
                    raise ValueError("its column is no list of numbers")
        schema = pa.schema([stored.with_name(self.column or stored.name)])
        return SourcePlan(schema=schema, splits=list(itertools.chain(*by_file)), inputs={})

    def plan(self) -> SourcePlan:
        plan = super().plan()
        splits: Any = plan.splits
        # A manifest's shards have their index's checksum in their names.
        paths = [*dict.fromkeys(split.index.path for split in splits if split.input.rows is None)]
        facts = zip(paths, storage.in_parallel(storage.info, paths, self.path[0]), strict=True)
        versions = {
            storage.display(path): storage.version_of(entry) for path, entry in facts if entry
        }
        return dataclasses.replace(plan, inputs={**plan.inputs, **versions})

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        stop = split.start + split.rows
        for first in range(split.start, stop, _DOCUMENTS_AT_ONCE):
            edges = split.index.edges(
                first, min(first + _DOCUMENTS_AT_ONCE, stop), split.input.size
            )
            if (sizes := np.diff(edges)).max() > _MOST_DOCUMENT_BYTES:
                reason = f"the document has more than {_MOST_DOCUMENT_BYTES:,} bytes."
                raise DataError(reason, file=split.file, record=first + int(sizes.argmax()) + 1)
            cuts = np.flatnonzero(np.diff(edges[:-1] // resources.sizes().batch)) + 1
            for low, high in itertools.pairwise([0, *cuts.tolist(), len(sizes)]):
                start, size = int(edges[low]), int(edges[high] - edges[low])
                data = storage.read_buffer(split.input.path, start, size) if size else b""
                context.advance(size)
                yield _documents(data, edges[low : high + 1] - start, split.index.dtype, schema)


def _documents(data: Any, edges: NDArray[Any], dtype: str, schema: pa.Schema) -> pa.RecordBatch:
    ids, kind = np.frombuffer(data, dtype), schema.field(0).type
    values = pa.array(ids).cast(kind.value_type, safe=False)
    if pa.types.is_fixed_size_list(kind):
        return pa.record_batch([pa.FixedSizeListArray.from_arrays(values, kind.list_size)], schema)
    return pa.record_batch(
        [pa.ListArray.from_arrays((edges // ids.itemsize).astype(np.int32), values)], schema
    )


def _splits(file: InputFile, split_bytes: int) -> list[MegatronSplit]:
    index = Index.open(file.path.removesuffix(".bin") + ".idx")
    count = max(1, min(-(-file.size // split_bytes), index.documents))
    edges = (index.documents * number // count for number in range(count + 1))
    return [
        MegatronSplit(
            input=file,
            file=file.name,
            index=index,
            start=start,
            end=stop if count > 1 else None,
            size=file.size // count,
            rows=stop - start,
        )
        for start, stop in itertools.pairwise(edges)
    ]
