"""What calamine does not tell of an xlsx file: its unpacked size, and cells that lack a value."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from recordmill.errors import DataError

MAX_BYTES = 2 << 30
_BLOCK_BYTES = 1 << 20
_ERROR = re.compile(rb'<(?:\w+:)?c (?=[^>]*\bt="e")(?:[^>]*?\br="(\w+)")?')
_FORMULA = re.compile(rb'<c (?:r="(\w+)")?([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*)</v>)?')


def too_large(file: str) -> DataError:
    reason = f"the workbook holds more than {MAX_BYTES >> 30} GiB. Save its sheet as CSV."
    return DataError(reason, file=file)


def require_small(content: bytes, file: str) -> None:
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
                raise too_large(file)


def valueless_cells(content: bytes, sheet: str) -> Iterator[str]:
    """Warnings of errors and of formulas never calculated. calamine gives both as empty cells."""
    errors: list[bytes] = []
    formulas: list[tuple[bytes, bytes, bytes]] = []
    for xml in _sheet_xml(content, sheet):
        # Most sheets have neither, and are spared the patterns.
        errors += _ERROR.findall(xml) if b't="e"' in xml else []
        formulas += _FORMULA.findall(xml) if b"<f" in xml else []
    if errors:
        yield f"{_cells(errors)} hold an error such as #N/A, and are null."
    advice = "Open the workbook in a spreadsheet program and save it."
    if unset := [cell for cell, kind, value in formulas if not value and b' t="' not in kind]:
        yield f"{_cells(unset)} hold a formula that was never calculated, and are null. {advice}"
    elif formulas and all(value == b"0" for _, _, value in formulas):
        cells = _cells([cell for cell, _, _ in formulas])
        yield f"{cells} hold a formula, and all give 0, as if never calculated. {advice}"


def _cells(names: list[bytes]) -> str:
    return f"{len(names):,} cell(s)" + (f", from {names[0].decode()} on," if names[0] else "")


def _sheet_xml(content: bytes, sheet: str) -> Iterator[bytes]:
    """The sheet's XML, cut between rows. Other kinds of workbook give none."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (path := _sheet_path(archive, sheet)) is None:
            return
        with archive.open(path) as stream:
            rest = b""
            while block := stream.read(_BLOCK_BYTES):
                xml = rest + block
                cut = xml.rfind(b"row>")
                yield xml[:cut]
                rest = xml[cut:]


def _sheet_path(archive: zipfile.ZipFile, sheet: str) -> str | None:
    parts = ["xl/workbook.xml", "xl/_rels/workbook.xml.rels"]
    if not set(parts) <= set(archive.namelist()):
        return None
    book, links = (ElementTree.fromstring(archive.read(part)) for part in parts)
    ids = {
        value
        for entry in book.iterfind("{*}sheets/{*}sheet")
        for key, value in entry.items()
        if entry.get("name") == sheet and key.endswith("}id")
    }
    targets = (link.get("Target", "") for link in links if link.get("Id") in ids)
    path = posixpath.normpath(posixpath.join("/xl", next(targets, ""))).lstrip("/")
    return path if path in archive.namelist() else None
