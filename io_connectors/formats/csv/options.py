"""The options of `read_csv`."""

from __future__ import annotations

import functools
import unicodedata
from typing import Annotated, Any, ClassVar, Literal

import pyarrow as pa
import pydantic

from recordmill.io_connectors.codecs.text_lines import Encoding, SizeLimit
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.schema import DeclaredSchema, parse_schema

STAND_IN = "\x1f"
"""Takes the place of a delimiter of several bytes, once the records have been found."""


def _delimiter(text: str) -> str:
    text = {"\\t": "\t", "tab": "\t"}.get(text.lower(), text)
    if len(text) != 1 or not text.isascii() or text in '\0\r\n"':
        raise ValueError("should be `tab` or one ASCII character, and no quote or line break")
    return text


def _separator(text: str) -> str:
    text = "\t" if text.lower() == "tab" else text.replace("\\t", "\t")
    stray = set(text) & set('\0\r\n"') or (len(text) > 1 and STAND_IN in text)
    if stray or not 0 < len(text.encode()) <= 16:
        raise ValueError("should be `tab` or text of up to 16 bytes, with no quote or line break")
    return text


def _markers(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _markers(markers) for name, markers in value.items()}
    markers = value if isinstance(value, list | tuple) else [value]
    if any(marker is None or isinstance(marker, bool) for marker in markers):
        raise ValueError("put markers such as 'null' and 'false' in quotes")
    return [str(marker) for marker in markers]


Delimiter = Annotated[str, pydantic.AfterValidator(_delimiter)]
_Markers = Annotated[list[str] | dict[str, list[str] | str], pydantic.BeforeValidator(_markers)]


class CsvOptions(FileSource):
    format: ClassVar[str] = "csv"
    _infers_types: ClassVar[bool] = True

    declared: DeclaredSchema | None = pydantic.Field(default=None, alias="schema")
    """Types by column name, or an EasyTransfer string. Other columns are inferred."""
    header: bool | None = None
    """Whether the first row names the columns. By default it must look as if it does."""
    delimiter: Annotated[str, pydantic.AfterValidator(_separator)] | None = None
    """Such as `;`, `::` or `tab`. By default comma, tab, semicolon or bar, told from each file."""
    quoting: bool | None = None
    """Whether `"` encloses cells. On by default, except for EasyTransfer's headerless TSV."""
    encoding: Encoding = "utf-8"
    """Any encoding that Python knows, such as `utf-16` or `cp1252`."""
    skip_rows: pydantic.NonNegativeInt | None = None
    """Lines to skip at the top of each file. By default, a title above the header."""
    units_row: bool | None = None
    """Whether a row of units or other notes follows the header, and is left out. By default, one
    that seems so stops the run."""
    total_row: bool | None = None
    """Whether each file ends in a row of totals, which is left out. By default it must be labelled
    as one, and add up."""
    null_values: _Markers = pydantic.Field(default_factory=list)
    """Texts that mean null: a list for all columns, text ones too, or a map of column to list."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other one separates thousands. By default told from the values."""
    date_format: str | dict[str, str] | None = None
    """A `strptime` format such as `%d/%m/%Y`, or a map of column to format."""
    list_delimiter: str = pydantic.Field(default=",", min_length=1)
    """What separates the items in a cell of a list column."""
    max_line_bytes: SizeLimit = 64 << 20
    """The longest row, with any quoted line breaks. At most 512 MiB."""
    max_cell_bytes: SizeLimit = 32 << 20
    """The longest cell. At most 512 MiB."""

    @property
    def declared_schema(self) -> pa.Schema:
        declared = self.declared or {}
        return _parsed(declared if isinstance(declared, str) else tuple(declared.items()))


@functools.lru_cache(maxsize=16)
def _parsed(declared: str | tuple[tuple[str, str], ...]) -> pa.Schema:
    return parse_schema(declared if isinstance(declared, str) else dict(declared))


def name_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return unicodedata.normalize("NFC", name.strip().casefold())
