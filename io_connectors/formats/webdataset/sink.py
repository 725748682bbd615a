"""`write_webdataset`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.contracts import Context, Ticket
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.json_values.encoding import require_json_form, to_json
from recordmill.io_connectors.datasets.assembly import FileReceipt
from recordmill.io_connectors.datasets.row_sink import RowSink
from recordmill.io_connectors.datasets.staged import ChecksummedStream
from recordmill.io_connectors.formats.webdataset import extensions, tar
from recordmill.io_connectors.formats.webdataset.naming import KEY, Members, by_extension, escaped
from recordmill.schema import require_column, standard_type, type_name
from recordmill.sink_protocols import KeepsJson, RowValidator, ValidatesRows


class WebDatasetSink(RowSink, KeepsJson, ValidatesRows):
    """Writes tar shards. Bytes and text are stored as they are, other values as JSON, and a null
    not at all."""

    _wire_name = "WebDatasetSink"
    format: ClassVar[str] = "webdataset"
    suffix: ClassVar[str] = ".tar"
    indexed: ClassVar[bool] = True

    key: str | None = None
    """The column that names each sample. By default `__key__` or `stem` if there is one, and else a
    running number."""
    members: Members | None = None
    """The columns to write, by extension: `{jpg: image, txt: caption}`. By default all, with their
    names as extensions."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many rows may go to `_rejects/`: those with no key, no value, the key of the row before,
    or a text that does not fit its extension."""

    def _revision(self, *schemas: pa.Schema) -> int:
        # Members were written whatever their extension promised.
        members = (
            (extension, schema.field(name).type)
            for schema in schemas
            for extension, name in self._members(schema).items()
        )
        return 2 if any(itertools.starmap(extensions.may_not_fit, members)) else 1

    def _key(self, schema: pa.Schema) -> str | None:
        return self.key or next((name for name in (KEY, "stem") if name in schema.names), None)

    def _members(self, schema: pa.Schema) -> dict[str, str]:
        others = [name for name in schema.names if name not in (KEY, self._key(schema))]
        return by_extension(self.members or others)

    def check(self, schema: pa.Schema) -> None:
        if key := self._key(schema):
            require_column(schema, key, "key")
            kind = standard_type(schema.field(key).type)
            if not (kind == pa.string() or pa.types.is_integer(kind)):
                raise ConfigError(f"'{key}' is {type_name(kind)}. Cast it to string.", key="key")
        if not (members := self._members(schema)):
            raise ConfigError("there is no column to write besides the key.", key="members")
        for extension, column in members.items():
            if column not in schema.names and extension in schema.names:
                raise ConfigError(
                    f"the extension comes first: {{{column}: {extension}}}.", key="members"
                )
            require_column(schema, column, "members")
            require_json_form(schema.field(column))
            extensions.require_fitting_type(extension, schema.field(column))

    def _stored_schema(self, schema: pa.Schema) -> pa.Schema:
        written = {self._key(schema), *self._members(schema).values()}
        return pa.schema(field for field in schema if field.name in written)

    def schema_options(self, schema: pa.Schema) -> dict[str, Any]:
        return {"key": self._key(schema), "members": self._members(schema)}

    def keeps_json(self, column: pa.Field) -> bool:
        return True

    def footer(self, schema: pa.Schema) -> bytes:
        return tar.END

    @property
    def reject_budget(self) -> int:
        return self.max_bad_rows

    def row_validator(self) -> RowValidator:
        return functools.partial(self._bad_rows, [None])

    def _bad_rows(
        self, last_key: list[Any], batch: pa.RecordBatch
    ) -> Iterator[tuple[int, DataError]]:
        batch = batch.select([n for n in batch.schema.names if n not in self.partition_columns])
        given = (batch.column(name).is_valid() for name in self._members(batch.schema).values())
        good = np.array(functools.reduce(pc.or_, given))
        reasons = dict.fromkeys(
            np.flatnonzero(~good).tolist(), "all of the sample's values are null"
        )
        unfit: dict[int, DataError] = {}
        for extension, name in self._members(batch.schema).items():
            rows, why = extensions.unfit_texts(extension, batch.field(name), batch.column(name))
            unfit |= dict.fromkeys(rows, DataError(f"{why}, or raise max_bad_rows.", column=name))
        good[list(unfit)] = False
        if key := self._key(batch.schema):
            keys = batch.column(key).cast(pa.string()).fill_null("")
            is_blank = np.array(pc.equal(keys, ""))
            reasons |= dict.fromkeys(np.flatnonzero(is_blank).tolist(), "the key is null or empty")
            kept = np.flatnonzero(good & ~is_blank)
            keys = pa.concat_arrays([pa.array(last_key, pa.string()), keys.take(kept)])
            last_key[0] = keys[-1].as_py()
            for index in pc.indices_nonzero(pc.equal(keys[1:], keys[:-1])).to_pylist():
                reasons[int(kept[index])] = (
                    f"the row before has the key '{keys[index]}' too, and readers would take both "
                    "for one sample"
                )
        for row, reason in reasons.items():
            unfit[row] = DataError(f"{reason}. Correct that, or raise max_bad_rows.", column=key)
        yield from sorted(unfit.items())

    def encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        for extension, column in self._members(batch.schema).items():
            if nulls := batch.column(column).null_count:
                context.warn(
                    f"{{count}} sample(s) have no .{extension}, since column '{column}' is null. "
                    "The loader of `datasets` wants every member in the first samples.",
                    nulls,
                )
        keys = escaped(batch.column(self._key(batch.schema)).cast(pa.string())).cast(
            pa.large_binary()
        )
        members = (
            tar.members(tar.joined(keys, f".{extension}".encode()), _content(batch, column))
            for extension, column in sorted(self._members(batch.schema).items())
        )
        return tar.joined(*members, nulls="replace")

    def write_file(
        self,
        stream: ChecksummedStream,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        context: Context,
    ) -> int:
        return super().write_file(stream, schema, self._with_keys(0, batches), context)

    def _write_shard(
        self, ticket: Ticket, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> FileReceipt:
        batches = (
            batches if context.rows_are_validated else _validated(self.row_validator(), batches)
        )
        return super()._write_shard(ticket, shard, self._with_keys(shard, batches), context)

    def _with_keys(self, shard: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in batches:
            if not self._key(batch.schema):
                numbers = pa.array(np.arange(first, first + batch.num_rows)).cast(pa.string())
                keys = pc.binary_join_element_wise(
                    f"{shard:05}", pc.utf8_lpad(numbers, 9, "0"), "-"
                )
                batch, first = batch.append_column(KEY, keys), first + batch.num_rows
            yield batch


def _validated(
    validate: RowValidator, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for _, error in validate(batch):
            raise error
        yield batch


def _content(batch: pa.RecordBatch, name: str) -> pa.Array:
    column = batch.column(name)
    if standard_type(column.type) not in (pa.binary(), pa.string()):
        column = to_json(column, batch.schema.field(name)).storage
    return column.cast(pa.large_binary())
