"""Telling binary files apart by their first bytes."""

from __future__ import annotations

import re
from typing import NamedTuple


class Signature(NamedTuple):
    pattern: bytes
    what: str
    format: str | None = None
    """The format that reads it, if any does."""
    advice: str = ""

    def complaint(self) -> str:
        """For a reader that was given such a file by mistake."""
        advice = self.advice or f"Read it with read_{self.format}, or --from {self.format}."
        return f"this is {self.what}. {advice}"


_SAVE = "Load it with the program that wrote it, and save it as Parquet."
_UNPACK = "Unpack it first."
_ZIP = rb"PK\x03\x04"
# Text may start with the same letters, so these also ask for a byte that text does not hold.
_BINARY = rb"(?=.*\0)"
_SIGNATURES = [
    Signature(rb"PAR1" + _BINARY, "a Parquet file", "parquet"),
    Signature(rb"PARE" + _BINARY, "an encrypted Parquet file", advice="Decrypt it first."),
    Signature(rb"ARROW1\0\0|FEA1" + _BINARY, "an Arrow file", "arrow"),
    Signature(rb"\xff{4}...\0[\x04-\x20]\0\0\0", "an Arrow stream", "arrow"),
    Signature(rb"Obj\x01", "an Avro file", "avro"),
    Signature(rb"ORC" + _BINARY, "an ORC file", "orc"),
    Signature(rb"SQLite format 3\0", "a SQLite database", "sql"),
    Signature(rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a workbook", "excel"),
    Signature(
        _ZIP + rb".{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype.{0,40}opendocument\.spr)",
        "a workbook",
        "excel",
    ),
    Signature(_ZIP + rb".{26}[^\0]*\.npy", "a NumPy archive", advice=_SAVE),
    Signature(_ZIP, "a zip archive", advice=f"{_UNPACK} If it is a workbook, use read_excel."),
    Signature(
        rb".{257}ustar(\0|  \0)",
        "a tar archive",
        "webdataset",
        f"{_UNPACK} If it holds samples, use read_webdataset.",
    ),
    Signature(rb"MMIDIDX\0\0", "a Megatron index", "megatron"),
    Signature(rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "an ArrayRecord file", "array_record"),
    Signature(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "a 7-Zip or RAR archive", advice=_UNPACK),
    Signature(rb"\x04\x22\x4d\x18", "compressed with LZ4", advice=_UNPACK),
    Signature(rb"\xff\x06\0\0sNaPpY", "compressed with Snappy", advice=_UNPACK),
    Signature(rb"\x5d\0\0...\xff{7}", "compressed with the old LZMA format", advice=_UNPACK),
    Signature(rb".{8}DUCK" + _BINARY, "a DuckDB database", advice=_SAVE),
    Signature(rb"\x89HDF\r\n", "an HDF5 file", advice=_SAVE),
    Signature(rb"\x93NUMPY", "a NumPy array", advice=_SAVE),
    Signature(rb"\x80[\x04\x05]\x95.{4}\0{4}", "a Python pickle", advice=_SAVE),
    Signature(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a" + _BINARY, "a picture", "files"),
    Signature(rb"WARC/\d\.\d+\r?\n", "a WARC file", "warc"),
    Signature(rb"%PDF-\d", "a PDF document", "files"),
]


def signature_of(head: bytes) -> Signature | None:
    for signature in _SIGNATURES:
        if re.match(signature.pattern, head, re.DOTALL):
            return signature
    return None
