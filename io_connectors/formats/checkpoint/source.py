"""`read_checkpoint`: one tensor as rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.contracts import Context, Source, SourcePlan, Split
from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.formats.checkpoint.reader import CheckpointReader
from recordmill.options import Pattern

_MOST_IN_A_ROW = (1 << 31) - 1


@dataclass(frozen=True, kw_only=True)
class CheckpointSplit(Split):
    prefix: str
    """Fixed when planned, as a folder's latest checkpoint changes while training goes on."""
    version: str
    start: int
    stop: int


class CheckpointSource(Source):
    """Reads one tensor of a TensorFlow checkpoint as rows of `row` and `value`."""

    _wire_name = "CheckpointSource"

    path: Pattern
    """A prefix, an `.index` file, a folder of checkpoints or a SavedModel."""
    tensor: str
    """The tensor's name. `recordmill inspect` lists them."""
    split_bytes: pydantic.PositiveInt = 32 << 20
    """How much of the tensor one task reads. By default 32 MiB."""

    def plan(self) -> SourcePlan:
        reader = CheckpointReader(self.path)
        if not reader.has_tensor(self.tensor):
            hint = suggestion(self.tensor, reader.variable_shapes)
            raise ConfigError(f"no tensor '{self.tensor}'. {hint}", key="tensor")
        shape, kind = reader.variable_shapes[self.tensor], reader.variable_dtypes[self.tensor]
        rows, width, item = math.prod(shape[:1]), math.prod(shape[1:]), _item_type(kind)
        if not width:
            raise ConfigError(f"its shape is {list(shape)}, so its rows are empty.", key="tensor")
        size = reader._stored_size(self.tensor)
        if width > _MOST_IN_A_ROW:
            reason = (
                f"its shape is {list(shape)}, and a row holds at most {_MOST_IN_A_ROW:,} values."
            )
            raise ConfigError(f"{reason} Save it in another shape.", key="tensor")
        # Where a string starts is known only from the lengths of all before it.
        step = max(1, rows if kind == "string" else self.split_bytes * rows // max(size, 1))
        name, version = storage.display(reader.prefix), _version(reader.prefix)
        splits = [
            CheckpointSplit(
                prefix=reader.prefix,
                version=version,
                start=start,
                stop=(stop := min(start + step, rows)),
                rows=stop - start,
                size=size * (stop - start) // rows,
            )
            for start in range(0, rows, step)
        ]
        value = pa.list_(item, width) if len(shape) > 1 else item
        schema = pa.schema([("row", pa.int64()), ("value", value)])
        return SourcePlan(schema=schema, splits=splits, inputs={name: version})

    def read(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[pa.RecordBatch]:
        columns = {"row": pa.array(np.arange(split.start, split.stop))}
        if "value" in schema.names:
            try:
                reader = CheckpointReader(f"{split.prefix}.index")
                rows = reader.get_rows(self.tensor, split.start, split.stop)
            finally:
                _check_version(split)
            columns["value"] = _column(rows, schema.field("value").type)
        batch = pa.RecordBatch.from_arrays([columns[name] for name in schema.names], schema=schema)
        step = max(1, resources.sizes().batch * len(batch) // max(batch.nbytes, 1))
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))
        context.advance(split.size)

    def check_unchanged(self, plan: SourcePlan) -> None:
        for split in plan.splits[:1]:
            _check_version(split)


def _version(prefix: str) -> str:
    # The index holds every checksum, so it changes whenever the data does.
    facts = storage.info(f"{prefix}.index")
    return storage.version_of(facts) if facts else ""


def _check_version(split: Any) -> None:
    if _version(split.prefix) != split.version:
        reason = "the checkpoint changed during the run. Run again on a copy of it."
        raise DataError(reason, file=storage.display(split.prefix))


def _item_type(kind: str) -> pa.DataType:
    """Narrow types become the smallest common one that holds all their values."""
    if kind in ("complex64", "complex128", "variant", "resource", "unknown"):
        raise ConfigError(f"no column can hold a tensor of type {kind}.", key="tensor")
    if kind == "string":
        return pa.binary()
    if "float" in kind:
        return pa.float64() if kind == "float64" else pa.float32()
    if kind.endswith(("int2", "int4")):
        return pa.uint8() if kind.startswith("u") else pa.int8()
    return pa.type_for_alias(kind.removeprefix("q"))


def _column(rows: Any, kind: pa.DataType) -> pa.Array:
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(_column(rows, kind.value_type), type=kind)
    form = object if kind == pa.binary() else str(kind).replace("float", "float32")
    return pa.array(rows.reshape(-1).astype(form, copy=False), kind)
