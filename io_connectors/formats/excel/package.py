"""What calamine does not tell of a zipped workbook: its unpacked size, formulas and merges."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

from recordmill import resources
from recordmill.errors import DataError

_BLOCK_BYTES = 1 << 20
_MAIN_PART = re.compile(r"xl/workbook\d*\.xml")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\b([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*</[^>]*>)"
    rb"\s*(<(?:\w+:)?[vi]s?\b[^>]*>)?([^<]*)"
)
_MERGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=.\$?([A-Z]+)\$?(\d+):\$?([A-Z]+)\$?(\d+)")
_ADDRESS = re.compile(rb"\br=.([A-Za-z]+)(\d+)")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"

Area = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of its first and its last cell, from 0."""


@dataclass
class Notes:
    uncalculated: list[int | None] = field(default_factory=list)
    """The row, from 0, of each formula that has no result. None where the file does not say."""
    merged: list[Area] = field(default_factory=list)
    is_utf16: bool = False


def too_large(file: str) -> DataError:
    limit = resources.sizes().largest_workbook
    reason = f"the workbook holds more than {limit >> 30} GiB. Save its sheet as CSV."
    return DataError(reason, file=file)


def require_small(content: bytes, file: str) -> None:
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
            if unpacked > resources.sizes().largest_workbook:
                raise too_large(file)


def passes_checksums(content: bytes) -> bool:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        try:
            return archive.testzip() is None
        except (RuntimeError, ValueError, OSError):
            return False


def notes_on(content: bytes, sheet: str) -> Notes:
    """Only xlsx and ods have any."""
    if not content.startswith(b"PK"):
        return Notes()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "content.xml" in archive.namelist():
            return _ods_notes(archive, sheet)
        main = next(filter(_MAIN_PART.fullmatch, archive.namelist()), None)
        return _xlsx_notes(archive, main, sheet) if main else Notes()


def _xlsx_notes(archive: zipfile.ZipFile, main: str, sheet: str) -> Notes:
    book, notes = ElementTree.fromstring(archive.read(main)), Notes()
    zeros, has_results = list[int | None](), False
    for xml in _sheet_xml(archive, _sheet_path(archive, main, book, sheet)):
        notes.is_utf16 |= xml.startswith((b"\xff\xfe<\0", b"\xfe\xff\0<"))
        # Most sheets have neither, and are spared the patterns.
        for facts, tag, result in _FORMULA.findall(xml) if b"<f" in xml or b":f" in xml else ():
            row = int(address[2]) - 1 if (address := _ADDRESS.search(facts)) else None
            if result.strip() == b"0":
                zeros.append(row)
            elif result.strip() or (tag and re.search(rb"\bt=.(str|inlineStr|e)\b", facts)):
                has_results = True
            else:
                notes.uncalculated.append(row)
        for left, top, right, bottom in _MERGE.findall(xml) if b"mergeCell" in xml else ():
            notes.merged.append(
                ((int(top) - 1, _column_index(left)), (int(bottom) - 1, _column_index(right)))
            )
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet program to calculate them.
    asks = any(calc.get("fullCalcOnLoad") in ("1", "true") for calc in book.iterfind("{*}calcPr"))
    if asks and not has_results:
        notes.uncalculated += zeros
    return notes


def _column_index(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[:-4:-1])) - 1


def _sheet_xml(archive: zipfile.ZipFile, path: str) -> Iterator[bytes]:
    """The sheet's XML, cut between rows."""
    if path not in archive.namelist():
        return
    with archive.open(path) as stream:
        rest = b""
        while block := stream.read(_BLOCK_BYTES):
            xml = rest + block
            cut = max(xml.rfind(b"row>"), 0)
            yield xml[:cut]
            rest = xml[cut:]
        yield rest


def _sheet_path(archive: zipfile.ZipFile, main: str, book: ElementTree.Element, sheet: str) -> str:
    links = f"xl/_rels/{posixpath.basename(main)}.rels"
    if links not in archive.namelist():
        return ""
    ids = {
        value
        for entry in book.iterfind("{*}sheets/{*}sheet")
        for key, value in entry.items()
        if entry.get("name") == sheet and key.endswith("}id")
    }
    entries = ElementTree.fromstring(archive.read(links))
    targets = (link.get("Target", "") for link in entries if link.get("Id") in ids)
    return posixpath.normpath(posixpath.join("/xl", next(targets, ""))).lstrip("/")


def _ods_notes(archive: zipfile.ZipFile, sheet: str) -> Notes:
    notes, xml = Notes(), archive.read("content.xml")
    if b"-spanned" not in xml and b":formula" not in xml:
        return notes
    name, row = None, 0
    for event, element in ElementTree.iterparse(io.BytesIO(xml), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            name, row = element.get(f"{_TABLE}name"), 0
        elif event == "end" and element.tag == f"{_TABLE}table-row":
            column = 0
            for cell in element if name == sheet else ():
                rows, columns = (_count(cell, f"{way}-spanned") for way in ("rows", "columns"))
                if rows * columns > 1:
                    notes.merged.append(((row, column), (row + rows - 1, column + columns - 1)))
                if cell.get(f"{_TABLE}formula") and not (cell.get(_VALUE_TYPE) or len(cell)):
                    notes.uncalculated.append(row)
                column += _count(cell, "columns-repeated")
            row += _count(element, "rows-repeated")
            element.clear()
    return notes


def _count(element: ElementTree.Element, what: str) -> int:
    text = element.get(f"{_TABLE}number-{what}", "1")
    return int(text) if text.isdecimal() else 1
