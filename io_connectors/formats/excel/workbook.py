"""One sheet of a workbook, as columns of text."""

from __future__ import annotations

import itertools
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.errors import ConfigError, DataError, RecordmillError, suggestion
from recordmill.io_connectors.formats.excel import package
from recordmill.io_connectors.formats.excel._texts import column_texts, stored_types
from recordmill.io_connectors.formats.excel.libraries import CalamineBook, OpenpyxlBook, StoredSheet
from recordmill.io_connectors.storage.compression import HEAD_BYTES
from recordmill.io_connectors.storage.signatures import signature_of

_BATCH_CELLS = 1 << 17
_TOP_ROWS = 20
_NAMED_SHEETS = 10
_DAMAGE = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, EOFError)


@dataclass(frozen=True)
class Cells:
    name: str
    table: pa.Table
    """From the sheet's first row, and from `first_column`."""
    types: NDArray[np.uint8]
    """The `Stored` of each cell."""
    first_column: int
    notes: package.Notes
    other_tops: dict[str, list[set[str]]] = field(default_factory=dict)
    """If no sheet was named: the texts in the first rows of each other visible one."""


def read_cells(content: bytes, sheet: str | None, decimal: str, file: str) -> Cells:
    from python_calamine import CalamineError

    try:
        package.require_small(content, file)
        try:
            cells = _read(CalamineBook(content), content, sheet, decimal, file)
        except CalamineError as failure:
            if re.search("(?i)limit exceeded|password", str(failure)) or not _is_sound_zip(content):
                raise
            return _read_leniently(content, sheet, decimal, file)
        # calamine takes such a sheet for an empty one.
        return _read_leniently(content, sheet, decimal, file) if cells.notes.is_utf16 else cells
    except (CalamineError, MemoryError, *_DAMAGE) as failure:
        raise DataError(_reason(content, failure), file=file) from failure
    except BaseException as failure:
        # Rust's panic is no `Exception`, and its class cannot be imported.
        if type(failure).__name__ != "PanicException":
            raise
        reason = "a cell cannot be read, such as a date far out of range. Mend it, or save as CSV."
        raise DataError(reason, file=file) from None


def _is_sound_zip(content: bytes) -> bool:
    return content.startswith(b"PK") and package.passes_checksums(content)


def _read_leniently(content: bytes, sheet: str | None, decimal: str, file: str) -> Cells:
    try:
        return _read(OpenpyxlBook(content), content, sheet, decimal, file)
    except (RecordmillError, MemoryError):
        raise
    except Exception as failure:  # openpyxl raises whatever a wrong part leads to.
        raise DataError(
            "this zip archive is whole, but holds no workbook that can be read. If it is one, "
            "open it in a spreadsheet program and save it again.",
            file=file,
        ) from failure


def _read(
    book: CalamineBook | OpenpyxlBook, content: bytes, wanted: str | None, decimal: str, file: str
) -> Cells:
    name = _chosen(book, wanted, file)
    stored, notes = book.sheet(name), package.notes_on(content, name)
    notes.merged = stored.merged or notes.merged
    others = book.visible[1 : _NAMED_SHEETS + 1] if wanted is None else []
    table, types = _as_text(stored, decimal)
    tops = {other: _top_texts(book, other) for other in others}
    return Cells(name, table, types, stored.first_column, notes, tops)


def _chosen(book: CalamineBook | OpenpyxlBook, wanted: str | None, file: str) -> str:
    if wanted is None and book.visible:
        return book.visible[0]
    if wanted is None:
        raise DataError("no sheet of cells is visible. Name one with `sheet`.", file=file)
    if wanted in book.names:
        return wanted
    if wanted.isdecimal() and int(wanted) < len(book.names):
        return book.names[int(wanted)]
    reason = f"{file} has no sheet '{wanted}'. {suggestion(wanted, book.names)}"
    raise ConfigError(reason, key="sheet")


def _top_texts(book: CalamineBook | OpenpyxlBook, name: str) -> list[set[str]]:
    from python_calamine import CalamineError

    try:
        rows: list[list[Any]] = list(itertools.islice(book.sheet(name).rows, _TOP_ROWS))
    except (CalamineError, MemoryError):
        return []
    texts = ({str(cell).strip().removesuffix(".0") for cell in row} - {""} for row in rows)
    return list(filter(None, texts))


def _as_text(sheet: StoredSheet, decimal: str) -> tuple[pa.Table, NDArray[np.uint8]]:
    if not sheet.width:
        return pa.table({}), np.zeros((0, 0), np.uint8)
    names, batches, types = list(map(str, range(sheet.width))), [], []
    while rows := list(itertools.islice(sheet.rows, max(_BATCH_CELLS // sheet.width, 256))):
        columns = [column_texts(rows, index, decimal) for index in range(sheet.width)]
        batches.append(pa.record_batch(columns, names))
        types.append(stored_types(rows, sheet.width))
    return pa.Table.from_batches(batches), np.concatenate(types)


def _reason(content: bytes, failure: Exception) -> str:
    cause, signature = str(failure)[:200], signature_of(content[:HEAD_BYTES])
    if signature is None:
        return "this is not a workbook. If it is text under another name, use read_csv."
    if signature.format != "excel" and not content.startswith(b"PK"):
        return signature.complaint()
    if "password" in cause.lower() or "EncryptedPackage".encode("utf-16-le") in content:
        return "the workbook is protected by a password. Save a copy without one."
    if "limit exceeded" in cause or isinstance(failure, MemoryError):
        return f"the sheet is too large ({cause}). Clear any stray far cell, or save it as CSV."
    return f"this is no workbook, or it is cut short or damaged ({cause}). Check the file."
