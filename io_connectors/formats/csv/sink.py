"""`write_csv`: delimited text that reads back as the same values."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.batches import list_offsets
from recordmill.contracts import Context
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs import _base64, _spelling
from recordmill.io_connectors.codecs.json_values.casting import cast
from recordmill.io_connectors.codecs.json_values.encoding import require_json_form, to_json
from recordmill.io_connectors.codecs.value_text import (
    TEXT,
    joined,
    joined_items,
    may_hold,
    scalar_text,
)
from recordmill.io_connectors.datasets.row_sink import RowSink
from recordmill.io_connectors.formats.csv import formulas
from recordmill.io_connectors.formats.csv.options import Delimiter
from recordmill.io_connectors.formats.csv.table import holds_json
from recordmill.io_connectors.formats.csv.written import FORMULA_START, Dialect
from recordmill.schema import JSON, is_list, named_type, require_column, type_name
from recordmill.sink_protocols import KeepsJson

_AS_JSON = "Cast the column to json"


class CsvSink(RowSink, KeepsJson):
    """Writes UTF-8 with LF line ends. Null is a bare empty cell, and the empty string is `""`."""

    _wire_name = "CsvSink"
    format: ClassVar[str] = "csv"
    suffix: ClassVar[str] = ".csv"
    indexed: ClassVar[bool] = True

    with_header: bool = pydantic.Field(default=True, alias="header")
    """Start each shard with the column names."""
    delimiter: Delimiter = ","
    """One character, or `tab`."""
    quoting: bool = True
    """Quote the cells that need it. If false, such a cell is an error."""
    list_delimiter: str = pydantic.Field(default=",", min_length=1)
    """What separates the items in a cell of a list column."""
    base64: list[str] = pydantic.Field(default_factory=list)
    """Columns of `float32` lists to write as URL-safe base64, as EasyTransfer does."""
    escape_formulas: bool = False
    """Put `'` before text that starts like a formula. Until this is set either way, text that a
    spreadsheet would run stops the job."""

    @property
    def _refuses_formulas(self) -> bool:
        return "escape_formulas" not in self.model_fields_set

    def _revision(self, *schemas: pa.Schema) -> int:
        has_text = any(_is_text(field.type) for schema in schemas for field in schema)
        return 2 if has_text and self._refuses_formulas else 1

    @property
    def _dialect(self) -> Dialect:
        return Dialect(
            delimiter=self.delimiter,
            header=self.with_header,
            quoting=self.quoting,
            list_delimiter=self.list_delimiter,
            escape_formulas=self.escape_formulas,
            base64=self.base64,
        )

    def manifest_options(self) -> dict[str, Any]:
        return dataclasses.asdict(self._dialect)

    def check(self, schema: pa.Schema) -> None:
        for field in schema:
            require_json_form(field)
            bare_header = self.with_header and not self.quoting
            if bare_header and set(field.name) & set(self._dialect.specials):
                raise ConfigError(f"the column name {field.name!r} needs quotes.", key="quoting")
        for name in schema.names if self.with_header and self._refuses_formulas else ():
            if name[:1] in "=+-@\t\r\n" and formulas.holds_formula(pa.array([name], TEXT)):
                reason = f"the column name {name!r} {formulas.ADVICE}"
                raise ConfigError(reason, key="escape_formulas")
        for name in self.base64:
            kind = require_column(schema, name, "base64").type
            if not is_list(kind) or kind.value_type != pa.float32():
                reason = f"column '{name}' is {type_name(kind)}. Cast it to a list of float32."
                raise ConfigError(reason, key="base64")
        if re.search(r"[\w.+:-]", self.list_delimiter):
            raise ConfigError("must not be part of a number or a date.", key="list_delimiter")

    stores_types: ClassVar[bool] = False

    def keeps_json(self, column: pa.Field) -> bool:
        return holds_json(named_type(column.type))

    def _stored_schema(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema(f.with_type(JSON) if self.keeps_json(f) else f for f in schema)

    def header(self, schema: pa.Schema) -> bytes:
        return self._dialect.header_line(schema.names)

    def encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        cells = [
            self._quoted(field.name, self._text(field, column), context)
            for field, column in zip(batch.schema, batch.columns, strict=True)
        ]
        parts = [part for column in cells for part in (self.delimiter, column)]
        return joined(*parts[1:], "\n", null="").view(pa.large_binary())

    def _text(self, field: pa.Field, values: pa.Array) -> pa.Array:
        name, kind = field.name, named_type(field.type)
        if holds_json(kind):
            # Only a negative number starts like a formula, and it is none.
            return to_json(values, field).storage.cast(TEXT)
        values = cast(values, field, kind)
        text = self._list_text(name, values) if is_list(kind) else scalar_text(values, name)
        if self.escape_formulas and _is_text(kind):
            return pc.replace_substring_regex(text, FORMULA_START, r"'\1", max_replacements=1)
        if self._refuses_formulas and _is_text(kind) and formulas.holds_formula(text):
            raise DataError(f"a text {formulas.ADVICE}", column=name)
        return text

    def _list_text(self, name: str, lists: pa.Array) -> pa.Array:
        items = lists.flatten()
        if items.null_count:
            raise _unwritable(name, "a list holds a null, which a cell cannot show", _AS_JSON)
        if name in self.base64:
            return _base64.encode(_raw_floats(lists, items), url_safe=True)
        texts = scalar_text(items, name)
        cells = joined_items(lists, texts, self.list_delimiter)
        if items.type == pa.string():
            if pc.match_substring(texts, self.list_delimiter).true_count:
                problem = f"a list item holds {self.list_delimiter!r}"
                raise _unwritable(name, problem, "Set another `list_delimiter`")
            if pc.and_(pc.equal(cells, ""), pc.equal(pc.list_value_length(lists), 1)).true_count:
                raise _unwritable(
                    name, "a list of one empty string would read back as empty", _AS_JSON
                )
        return cells

    def _quoted(self, name: str, text: pa.Array, context: Context) -> pa.Array:
        specials = self._dialect.specials
        empty_count = pc.equal(pc.binary_length(text), 0).true_count
        may_need_quotes = may_hold(text, specials)
        if self.quoting:
            is_plain = not (empty_count or may_need_quotes)
            return text if is_plain else _spelling.csv_cells(text, self.delimiter.encode())
        pattern = "[" + "".join(f"\\x{{{ord(special):x}}}" for special in specials) + "]"
        if may_need_quotes and pc.match_substring_regex(text, pattern).true_count:
            problem = "a value holds the delimiter or a line break"
            raise _unwritable(name, problem, "Set `quoting: true`")
        if empty_count:
            context.warn(
                f"{{count}} empty value(s) in column '{name}' will read back as null, "
                "since `quoting` is off.",
                empty_count,
            )
        return text


def _is_text(kind: pa.DataType) -> bool:
    return bool((kind.value_type if is_list(kind) else kind) == pa.string())


def _raw_floats(lists: pa.Array, items: pa.Array) -> pa.Array:
    offsets = pa.py_buffer(4 * list_offsets(lists))
    buffers = [lists.is_valid().buffers()[1], offsets, pa.py_buffer(items.to_numpy())]
    return pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)


def _unwritable(column: str, problem: str, fix: str) -> DataError:
    return DataError(f"{problem}. {fix}, or write JSON Lines or Parquet.", column=column)
