"""`write_megatron`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from numpy.typing import NDArray

from recordmill.batches import list_offsets
from recordmill.contracts import Context, Sink, Ticket
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.datasets.assembly import FileReceipt
from recordmill.io_connectors.datasets.row_sink import RowSink
from recordmill.io_connectors.formats.megatron.index import write_index
from recordmill.schema import is_list, require_column, type_name
from recordmill.sink_protocols import RowValidator, StoresTokenIds, ValidatesRows

# Megatron's own limit for 16 bits.
_SMALL_VOCABULARY = 65_500


class MegatronSink(RowSink, ValidatesRows, StoresTokenIds):
    """Writes one column of token ids: a `.bin` and an `.idx` for each shard, a document for each
    row."""

    _wire_name = "MegatronSink"
    format: ClassVar[str] = "megatron"
    suffix: ClassVar[str] = ".bin"
    indexed: ClassVar[bool] = True

    compression: Literal["none"] = "none"
    """Megatron maps its files into memory, so they are never compressed."""
    column: str = "input_ids"
    """The column to write. No other is."""
    dtype: Literal["uint8", "int8", "uint16", "int16", "int32", "int64"] | None = None
    """By default `uint16` if the job's tokenizer has under 65,500 ids, and else `int32`."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many rows with a null, or an id that `dtype` cannot hold, may go to `_rejects/`."""

    @property
    def _dtype(self) -> str:
        return self.dtype or "int32"

    def for_token_ids(self, count: int) -> Sink:
        is_small = not self.dtype and 0 < count < _SMALL_VOCABULARY
        return self.model_copy(update={"dtype": "uint16"}) if is_small else self

    def check(self, schema: pa.Schema) -> None:
        require_column(schema, self.column, "column")
        kind = schema.field(self.column).type
        if not (is_list(kind) and pa.types.is_integer(kind.value_type)):
            reason = (
                f"'{self.column}' is {type_name(kind)}, not a list of integers. Tokenize it first."
            )
            raise ConfigError(reason, key="column")
        if (
            self.column == "input_ids"
            and "labels" in schema.names
            and is_list(schema.field("labels").type)
        ):
            raise ConfigError(
                "Megatron's files have no place for `labels`, so every token would be trained on. "
                "Write Parquet or, if that is meant, drop the column with `select`."
            )

    def _stored_schema(self, schema: pa.Schema) -> pa.Schema:
        width = getattr(schema.field(self.column).type, "list_size", -1)
        return pa.schema(
            {self.column: pa.list_(pa.int64() if self.dtype == "int64" else pa.int32(), width)}
        )

    def manifest_options(self) -> dict[str, Any]:
        return {"dtype": self._dtype}

    @property
    def reject_budget(self) -> int:
        return self.max_bad_rows

    def row_validator(self) -> RowValidator:
        return self._bad_rows

    def _bad_rows(self, batch: pa.RecordBatch) -> Iterator[tuple[int, DataError]]:
        lists, limits = batch.column(self.column), np.iinfo(self._dtype)
        ids, reasons = lists.flatten(), {}
        if lists.null_count:
            reasons = dict.fromkeys(
                pc.indices_nonzero(lists.is_null()).to_pylist(), "the row is null"
            )
        low, high = (bound or 0 for bound in pc.min_max(ids).as_py().values())
        if ids.null_count or low < limits.min or high > limits.max:
            values = ids.to_numpy(zero_copy_only=False)
            positions = np.flatnonzero(~((values >= limits.min) & (values <= limits.max)))
            rows, firsts = np.unique(
                np.searchsorted(list_offsets(lists), positions, "right") - 1, return_index=True
            )
            for row, id in zip(rows.tolist(), ids.take(positions[firsts]).to_pylist(), strict=True):
                too_large = f"the id {id} does not fit {self._dtype}. Choose another `dtype`"
                reasons[row] = "an id is null" if id is None else too_large
        for row, reason in sorted(reasons.items()):
            yield row, DataError(f"{reason}, or raise max_bad_rows.", column=self.column)

    def encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        for _, error in () if context.rows_are_validated else self._bad_rows(batch):
            raise error
        lists = batch.column(self.column)
        ids = lists.flatten().to_numpy().astype(self._dtype)
        buffers = [None, pa.py_buffer(list_offsets(lists) * ids.itemsize), pa.py_buffer(ids)]
        return pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)

    def measure(self, schema: pa.Schema, batch: pa.RecordBatch, encoded: bool) -> int:
        return len(batch.column(self.column).flatten()) * np.dtype(self._dtype).itemsize

    def write_encoded(self, ticket: Ticket, shard: int, encoded: Iterable[pa.Array]) -> FileReceipt:
        lengths: list[NDArray[np.int32]] = []

        def noting_lengths() -> Iterator[pa.Array]:
            for records in encoded:
                sizes = pc.binary_length(records).to_numpy()
                lengths.append((sizes // np.dtype(self._dtype).itemsize).astype(np.int32))
                yield records

        receipt = super().write_encoded(ticket, shard, noting_lengths())
        with self.stage(ticket) as stream:
            write_index(stream, self._dtype, lengths)
        return dataclasses.replace(receipt, files={**receipt.files, "idx": stream.staged})

    def _worth_publishing(self, receipts: Sequence[Any]) -> Sequence[Any]:
        # Megatron cannot open an empty shard.
        return [receipt for receipt in receipts if receipt.rows] or receipts[:1]
