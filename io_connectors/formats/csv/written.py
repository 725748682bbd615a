"""The form of the files that `write_csv` makes, which the manifest passes on to `read_csv`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordmill.io_connectors.datasets.manifest import Manifest, reporting_damage
from recordmill.io_connectors.formats.csv.layout import Layout
from recordmill.io_connectors.formats.csv.options import CsvOptions
from recordmill.io_connectors.formats.csv.table import Table
from recordmill.schema import BASE64

# An apostrophe is guarded too, so that taking one off always restores the text.
FORMULA_START = "^([-=+@\t\r'])"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    delimiter: str
    header: bool
    quoting: bool
    list_delimiter: str
    escape_formulas: bool
    base64: Sequence[str]

    def __post_init__(self) -> None:
        marks = self.delimiter, self.list_delimiter
        if not all(isinstance(mark, str) and mark for mark in marks):
            raise ValueError("a delimiter is no text")
        if not all(isinstance(flag, bool) for flag in (self.header, self.quoting)):
            raise ValueError("`header` and `quoting` are true or false")
        if not all(isinstance(name, str) for name in self.base64):
            raise ValueError("`base64` is no list of columns")

    @property
    def specials(self) -> str:
        """The characters that a bare cell cannot hold."""
        return self.delimiter + "\r\n" + ('"' if self.quoting else "")

    def header_line(self, names: Sequence[str]) -> bytes:
        cells = [re.sub(FORMULA_START, r"'\1", n) if self.escape_formulas else n for n in names]
        quoted = [
            '"' + cell.replace('"', '""') + '"' if set(cell) & set(self.specials) else cell
            for cell in cells
        ]
        return (self.delimiter.join(quoted) + "\n").encode() if self.header else b""


def table_from_manifest(manifest: Manifest, options: CsvOptions) -> Table:
    with reporting_damage(options.path[0]):
        dialect, schema = Dialect(**manifest.options), manifest.arrow_schema
    layout = Layout(
        names=tuple(schema.names),
        delimiter=dialect.delimiter,
        quoting=dialect.quoting,
        has_header=dialect.header,
        preamble=dialect.header_line(schema.names),
        verbatim=True,
    )
    table = Table.of(layout, options)
    declared = {}
    for name, stored in zip(table.names, schema, strict=True):
        column = table.declared.get(name, stored)
        encoded = stored.name in dialect.base64 or pa.types.is_binary(stored.type)
        declared[name] = column.with_metadata(BASE64) if encoded and column == stored else column
    return dataclasses.replace(
        table,
        declared=declared,
        list_delimiter=dialect.list_delimiter,
        guarded=dialect.escape_formulas,
    )
