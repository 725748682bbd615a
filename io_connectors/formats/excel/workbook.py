"""One sheet of a workbook, as columns of text."""

from __future__ import annotations

import io
import itertools
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors.formats.excel import package
from recordmill.io_connectors.formats.excel._texts import column_texts
from recordmill.io_connectors.storage.compression import HEAD_BYTES
from recordmill.io_connectors.storage.signatures import signature_of

_BATCH_CELLS = 1 << 17


@dataclass(frozen=True)
class Cells:
    table: pa.Table
    """From the sheet's first row, and from its first column that holds a value."""
    merged_rows: list[int]
    """The last row of each merged range, from 0."""
    warnings: list[str]


def read_cells(content: bytes, sheet: str | None, decimal: str, file: str) -> Cells:
    import python_calamine as calamine

    damage = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, EOFError, MemoryError)
    try:
        package.require_small(content, file)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        name, warnings = _chosen(book, sheet, file)
        cells = book.get_sheet_by_name(name)
        warnings += package.valueless_cells(content, name)
        merged = [row for _, (row, _) in cells.merged_cell_ranges or ()]
        return Cells(_as_text(cells, decimal), merged, warnings)
    except (calamine.CalamineError, *damage) as failure:
        raise DataError(_reason(content, failure), file=file) from failure
    except BaseException as failure:
        # Rust's panic is no `Exception`, and its class cannot be imported.
        if type(failure).__name__ != "PanicException":
            raise
        reason = "a cell cannot be read, such as a date far out of range. Mend it, or save as CSV."
        raise DataError(reason, file=file) from None


def _chosen(book: Any, wanted: str | None, file: str) -> tuple[str, list[str]]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names: list[str] = book.sheet_names
    if wanted is not None:
        if wanted in names:
            return wanted, []
        if wanted.isdecimal() and int(wanted) < len(names):
            return names[int(wanted)], []
        reason = f"{file} has no sheet '{wanted}'. {suggestion(wanted, names)}"
        raise ConfigError(reason, key="sheet")
    shown = [
        one.name
        for one in book.sheets_metadata
        if one.typ == SheetTypeEnum.WorkSheet and one.visible == SheetVisibleEnum.Visible
    ]
    if not shown:
        raise DataError("no sheet of cells is visible. Name one with `sheet`.", file=file)
    first, *others = shown
    unread = ", ".join(f"'{name}'" for name in others[:10])
    return first, [f"read the sheet '{first}', and not {unread}. `sheet` chooses."] * bool(others)


def _as_text(sheet: Any, decimal: str) -> pa.Table:
    if not sheet.width:
        return pa.table({})
    names, batches = list(map(str, range(sheet.width))), []
    rows = sheet.iter_rows()
    while some := list(itertools.islice(rows, max(_BATCH_CELLS // len(names), 256))):
        columns = [column_texts(some, place, decimal) for place in range(len(names))]
        batches.append(pa.record_batch(columns, names))
    return pa.Table.from_batches(batches)


def _reason(content: bytes, failure: Exception) -> str:
    cause, found = str(failure)[:200], signature_of(content[:HEAD_BYTES])
    if found is None:
        return "this is not a workbook. If it is text under another name, use read_csv."
    if found.format != "excel" and not content.startswith(b"PK"):
        return found.complaint()
    if "password" in cause.lower() or "EncryptedPackage".encode("utf-16-le") in content:
        return "the workbook is protected by a password. Save a copy without one."
    if "limit exceeded" in cause or isinstance(failure, MemoryError):
        return f"the sheet is too large ({cause}). Clear any stray far cell, or save it as CSV."
    return f"this is no workbook, or it is cut short or damaged ({cause}). Check the file."
