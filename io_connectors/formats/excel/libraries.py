"""A workbook as calamine reads it, or else openpyxl, which is slow but forgives more."""

from __future__ import annotations

import datetime
import io
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from recordmill.io_connectors.formats.excel.package import Area

_MAX_CELLS = 100_000_000


class StoredSheet(NamedTuple):
    rows: Iterator[list[Any]]
    """From the sheet's first row, each of `width` cells. An empty cell is `""`."""
    width: int
    first_column: int
    merged: list[Area]


class CalamineBook:
    def __init__(self, content: bytes) -> None:
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

        self._book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        self._is_ods = b"opendocument.spr" in content[:200] or b"content.xml" in content[-4096:]
        self.names: list[str] = self._book.sheet_names
        self.visible: list[str] = [
            sheet.name
            for sheet in self._book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]

    def sheet(self, name: str) -> StoredSheet:
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=not self._is_ods)
        if sheet.start is None:
            return StoredSheet(iter(()), 0, 0, [])
        merged = [] if self._is_ods else sheet.merged_cell_ranges
        rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
        return StoredSheet(rows, sheet.width, sheet.start[1], merged)


class OpenpyxlBook:
    def __init__(self, content: bytes) -> None:
        import openpyxl

        # It warns of styles and other parts that do not matter here.
        with warnings.catch_warnings(action="ignore"):
            self._book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        self.names: list[str] = self._book.sheetnames
        self.visible: list[str] = [
            sheet.title for sheet in self._book.worksheets if sheet.sheet_state == "visible"
        ]

    def sheet(self, name: str) -> StoredSheet:
        sheet, rows, width = self._book[name], [], 0
        sheet.reset_dimensions()
        with warnings.catch_warnings(action="ignore"):
            for cells in sheet.iter_rows():
                rows.append([_as_calamine_gives(cell) for cell in cells])
                width = max(width, len(cells))
                if len(rows) * (width + 50) > _MAX_CELLS:
                    raise MemoryError(f"it spans over {_MAX_CELLS:,} cells")
        return StoredSheet((row + [""] * (width - len(row)) for row in rows), width, 0, [])


def _as_calamine_gives(cell: Any) -> Any:
    from python_calamine import CellError, CellErrorType

    value = cell.value
    if cell.data_type == "e":
        return CellError(CellErrorType.Other, value or "")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    return "" if value is None else value
