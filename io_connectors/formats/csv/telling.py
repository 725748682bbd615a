"""Whether a file with no telling name is a table, or plain text."""

from __future__ import annotations

import re

from recordmill.io_connectors.formats.csv.headings import title_rows
from recordmill.io_connectors.formats.csv.layout import (
    DELIMITERS,
    RARE_DELIMITER,
    first_rows,
    fit_of,
)
from recordmill.io_connectors.formats.csv.source import CsvSource

_NUMBER = re.compile(rb'\s*"?[-+]?[\d.]+([eE][-+]?\d+)?"?\s*')
_MOST_WORDS_IN_NAME = 3


def is_table(head: bytes, is_all: bool) -> bool:
    """By the start of a file. In doubt it is one, since `read_csv` stops at what does not fit."""
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        head = head.decode("utf-16", errors="replace").encode()
    lines = head.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    lines = lines if is_all else lines[:-1] or lines
    filled = [line for line in lines if line.strip()]
    if not filled or re.match(rb'"?sep=', filled[0]):
        return True
    is_numbers = all(map(_NUMBER.fullmatch, filled[1:] or filled))
    is_quoted = len(filled) > 1 and all(re.fullmatch(rb'".*"\s*', line) for line in filled)
    return (
        is_numbers
        or is_quoted
        or _has_rare_delimiter(filled)
        or any(_divides(lines, delimiter) for delimiter in DELIMITERS)
    )


def _has_rare_delimiter(lines: list[bytes]) -> bool:
    texts = [line.decode(errors="replace") for line in lines]
    marks = RARE_DELIMITER.findall(texts[0]) if len(texts) > 1 else []
    return any(len({text.count(mark) for text in texts}) == 1 for mark in set(marks))


def _divides(lines: list[bytes], delimiter: str) -> bool:
    options = CsvSource(path=["."])
    rows = first_rows(lines, 0, delimiter, options)
    if (fit := fit_of(rows, options)) <= 0:
        return False
    table = rows[title_rows(rows, options) :]
    top, line = table[0], lines[table[0].first]
    # A tab that only indents a line divides nothing.
    if not any(sum(bool(cell.strip()) for cell in row.cells) > 1 for row in table):
        return False
    is_short = all(len(cell.split()) <= _MOST_WORDS_IN_NAME for cell in top.cells)
    outside_quotes = re.sub(rb'"[^"]*"', b"q", line)
    # A sentence has a space after its comma, unless that is inside a number.
    as_in_prose = rb"[,;](?=\s)" if is_short else rb"[,;](?=\s)|(?<=\d),(?=\d{3}\b)"
    if delimiter.encode() in re.sub(as_in_prose, b"", outside_quotes):
        return fit >= 0.5 or (is_short and table[0] is rows[0])
    is_sentence = len(top.cells) < 4 and line.rstrip().endswith((b".", b"!", b"?"))
    return fit >= 0.75 and len(table) > 1 and is_short and not is_sentence
