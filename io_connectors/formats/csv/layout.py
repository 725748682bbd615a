"""Works out how one file is laid out: its delimiter, its header and where its rows begin."""

from __future__ import annotations

import csv
import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordmill.errors import DataError
from recordmill.io_connectors.codecs._cells import Kind, classify
from recordmill.io_connectors.codecs.text_lines import ENCODING_ADVICE
from recordmill.io_connectors.formats.csv.options import STAND_IN, CsvOptions, name_key
from recordmill.io_connectors.storage.signatures import signature_of
from recordmill.schema import first_repeat

# In order of preference: the rarer in ordinary text, the more it says that each row has it.
_DELIMITERS = "\t;|,"
_RARE_DELIMITER = re.compile(r"[:~^#@$%*!<>|;]{2,4}|[¦§þ]")
_SAMPLE_ROWS = 60
_MAX_TITLE_ROWS = 20
_BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True, kw_only=True)
class Layout:
    names: tuple[str, ...]
    delimiter: str
    quoting: bool
    has_header: bool
    preamble: bytes
    """All that comes before the first row."""
    skip_space: bool = False
    """Whether a space follows each delimiter."""
    spare: int = 0
    """How many empty cells may follow the last column."""
    verbatim: bool = False
    """Whether recordmill wrote the file, so that even a blank line is a row."""
    title_lines: int = 0
    all_quoted: bool = False
    """Whether each cell at the top has quotes, so that they cannot tell `""` from null."""

    @property
    def cell_end(self) -> str:
        """What separates the cells of scanned records."""
        return _one_byte(self.delimiter)

    @property
    def first_line(self) -> int:
        return len(self.preamble.splitlines()) + 1


def _one_byte(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else STAND_IN


class _Row(NamedTuple):
    cells: list[str]
    first: int
    """Its first line, from 0."""
    after: int
    guessed: bool = False
    """Whether it could not be parsed, so that these are the cells of its first line."""

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def used(self) -> int:
        """The cell count, less the empty ones at the end."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell.strip()), default=1)


def sniff(head: bytes, options: CsvOptions, file: str, more: bool = False) -> Layout | None:
    """The layout of a file whose first whole lines are `head`, or None if these hold nothing.

    If there is `more` to read, it is also None where the first row may be cut short.
    """
    _refuse_other_content(head, file)
    bom = _BOM if head.startswith(_BOM) else b""
    lines = head[len(bom) :].splitlines(keepends=True)
    skipped, delimiters = options.skip_rows or 0, list(_DELIMITERS)
    if lines and not skipped and (hint := re.fullmatch(rb'"?sep=([\t -!#-~])"?\s*', lines[0])):
        skipped, delimiters = 1, [hint[1].decode()]
    if options.delimiter:
        delimiters = [options.delimiter]

    candidates = [(mark, _rows(lines, skipped, mark, options)) for mark in delimiters]
    delimiter, rows = max(candidates, key=lambda found: _score(found[1], options))
    if not options.delimiter:
        _refuse_other_delimiter(lines, skipped, _score(rows, options), options, file)
    if not options.delimiter and _score(rows, options) == 0:
        delimiter = "\t" if isinstance(options.declared, str) else delimiters[-1]
        rows = dict(candidates).get(delimiter, rows)
    if not rows or (more and rows[0].guessed and len(head) < 2 * csv.field_size_limit()):
        return None
    title = _title_rows(rows, options)
    top, *body = rows = rows[title:]
    has_header = _has_header(top, body, options, file)
    skip_space = _is_padded([top] if has_header else rows, lines, delimiter)
    easytransfer = isinstance(options.declared, str) and not has_header and delimiter == "\t"
    names = _header_names(top, body, file) if has_header else _given_names(rows, options, file)
    widths = [len(row.cells) for row in (body if has_header else rows)]
    return Layout(
        names=names,
        delimiter=delimiter,
        quoting=not easytransfer if options.quoting is None else options.quoting,
        has_header=has_header,
        preamble=bom + b"".join(lines[: top.after if has_header else top.first]),
        skip_space=skip_space and not easytransfer,
        spare=max(len(top.cells), min(widths, default=0), len(names)) - len(names),
        title_lines=top.first if title else 0,
        all_quoted=all(_is_all_quoted(lines[row.first : row.after], delimiter) for row in rows),
    )


def _is_all_quoted(lines: list[bytes], delimiter: str) -> bool:
    outside = b"".join(lines).rstrip(b"\r\n").split(b'"')[::2]
    return outside[0] == outside[-1] == b"" and set(outside) <= {b"", delimiter.encode()}


def _refuse_other_content(head: bytes, file: str) -> None:
    if found := signature_of(head):
        raise DataError(found.complaint(), file=file)
    if b"\0" in head[:4]:
        raise DataError(f"this is not UTF-8 text. {ENCODING_ADVICE}", file=file, line=1)


def _refuse_other_delimiter(
    lines: list[bytes], skipped: int, score: float, options: CsvOptions, file: str
) -> None:
    """Stops at a file in which a mark such as `::` divides every line alike, and nothing else."""
    filled = itertools.islice((line for line in lines[skipped:] if line.strip()), _SAMPLE_ROWS)
    texts = [line.decode(errors="replace") for line in filled]
    if len(texts) < 2 or len(options.declared_schema) == 1 or score == 1:
        return
    for mark in _RARE_DELIMITER.findall(texts[0]):
        counts = {text.count(mark) for text in texts}
        # One such mark in a row may be part of a value, as in an IPv6 address.
        if len(counts) == 1 and (counts != {1} or options.header is not False or options.declared):
            raise DataError(
                f'every line is divided by {mark}. Set `delimiter: "{mark}"`; or, if that is part '
                'of the text, `delimiter: ","`.',
                file=file,
                line=skipped + 1,
            )


def _rows(lines: list[bytes], skipped: int, delimiter: str, options: CsvOptions) -> list[_Row]:
    """The first rows that hold a value."""
    lines = [line.replace(delimiter.encode(), _one_byte(delimiter).encode()) for line in lines]
    delimiter = _one_byte(delimiter)
    texts = (line.decode(errors="surrogateescape") for line in lines[skipped:])
    reader = csv.reader(
        texts,
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if options.quoting is False else csv.QUOTE_MINIMAL,
        skipinitialspace=delimiter != " ",
        strict=True,
    )
    rows: list[_Row] = []
    while len(rows) < _SAMPLE_ROWS:
        first = skipped + reader.line_num
        try:
            cells = next(reader)
        except StopIteration:
            break
        except csv.Error:
            # A stray quote or a very long cell. Reading reports the first and takes the second.
            line = lines[first].decode(errors="surrogateescape").rstrip("\r\n")
            cells = re.sub(r'"[^"]*"', lambda cell: cell[0].replace(delimiter, "\0"), line).split(
                delimiter
            )
            cells = [cell.replace("\0", delimiter).strip().strip('"').strip() for cell in cells]
            guess = _Row(cells, first, first + 1, guessed=True)
            # With no row at all, the file would count as empty.
            return [*rows, guess] if any(cells) or not rows else rows
        if any(cell.strip() for cell in cells):
            rows.append(_Row(cells, first, skipped + reader.line_num))
    return rows


def _score(rows: list[_Row], options: CsvOptions) -> float:
    """How well a delimiter fits: mainly, the share of rows that are as wide as the header."""
    title = _title_rows(rows, options)
    if not rows or len(rows[title].cells) < 2:
        return 0
    top, table = rows[title], rows[title:]
    fitting = sum(top.used <= len(row.cells) and row.used <= len(top.cells) for row in table)
    return fitting / len(table) - (0.2 if title else 0)


def _kinds(cells: list[str]) -> list[int]:
    cleaned = [cell[:80].encode(errors="replace") for cell in cells]
    return list(classify(pa.array(cleaned, pa.string())).tolist())


def _is_value(kind: int) -> bool:
    return kind > Kind.WORD and kind != Kind.NOT_FINITE


def _title_rows(rows: list[_Row], options: CsvOptions) -> int:
    """How many rows stand above the header: sparse ones, before a full row of names."""
    if options.skip_rows is not None or options.header is False or len(rows) < 2:
        return 0
    width = int(np.median([row.used for row in rows[len(rows) // 2 :]]))
    for index, (row, below) in enumerate(itertools.pairwise(rows[: _MAX_TITLE_ROWS + 1]), 1):
        set_apart = below.first > row.after
        lone = row.filled == 1 < width and (width > 2 or bool(row.cells[0].strip()))
        if not (lone or row.filled * 2 <= width or (set_apart and row.filled < width)):
            return 0
        if below.used < width or below.filled < max(2, width - 1):
            continue
        if not any(map(_is_value, _kinds(below.cells))):
            typed = any(_is_value(k) for row in rows[index + 1 :][:5] for k in _kinds(row.cells))
            # Without such a sign, this may be one column whose text holds the delimiter.
            return index if typed or set_apart or width > 2 or len(row.cells) > 1 else 0
        if _is_series(below.cells) and lone:
            return index
    return 0


def _is_series(cells: list[str]) -> bool:
    """Whether the numbers among the cells are names, as in `country,2019,2020` or `,0,1`."""
    values = [cell for cell, kind in zip(cells, _kinds(cells), strict=True) if _is_value(kind)]
    if not all(re.fullmatch(r"[0-9]{1,4}", value.strip()) for value in values):
        return False
    numbers = [int(value) for value in values]
    if numbers == list(range(len(numbers))) and len(numbers) >= len(cells) - 1:
        return len(numbers) > 2 or not cells[0].strip()
    years = len(numbers) > 1 and numbers[0] >= 1800 and numbers[-1] <= 2200
    return years and all(0 < late - early <= 10 for early, late in itertools.pairwise(numbers))


def _has_header(top: _Row, body: list[_Row], options: CsvOptions, file: str) -> bool:
    if options.header is not None:
        return options.header
    declared = {name_key(name) for name in options.declared_schema.names}
    named = declared & {name_key(cell) for cell in top.cells}
    if isinstance(options.declared, str):
        return named == declared
    kinds = _kinds(top.cells)
    if named or not any(map(_is_value, kinds)) or _is_series(top.cells):
        return True
    below = [_kinds(row.cells) for row in body[:20] if len(row.cells) >= len(kinds)]
    for kind, column in zip(kinds, zip(*below, strict=False), strict=False):
        if kind == Kind.WORD and Kind.WORD not in column and any(map(_is_value, column)):
            return True
    if top.used <= len(declared) <= len(top.cells):
        return False
    raise DataError(
        "the first row holds values, so the file seems to have no header. Set `header: false`, "
        "with the column names in `schema`; or `header: true` if these are the names.",
        file=file,
        line=top.first + 1,
    )


def _is_padded(rows: list[_Row], lines: list[bytes], delimiter: str) -> bool:
    if delimiter == " " or rows[0].used < 2:
        return False
    padded = f"{delimiter} ".encode()
    return all(lines[row.first].count(padded) >= row.used - 1 for row in rows)


def _header_names(top: _Row, body: list[_Row], file: str) -> tuple[str, ...]:
    if not top.filled:
        reason = "the header has a stray quote and no names. Mend or remove that line."
        raise DataError(reason, file=file, line=top.first + 1)
    # An unnamed last column counts only if it holds a value.
    width = min(len(top.cells), max(row.used for row in [top, *body]))
    cells = top.cells[:width]
    names = tuple(cell.strip() or f"column_{place}" for place, cell in enumerate(cells, 1))
    try:
        "".join(names).encode()
    except UnicodeEncodeError:
        reason = f"this is not UTF-8 text. {ENCODING_ADVICE}"
        raise DataError(reason, file=file, line=top.first + 1) from None
    if repeated := first_repeat(names):
        raise DataError(
            f"the header names '{repeated}' twice. Rename one; or set `header: false` and "
            f"`skip_rows: {top.after}`, and name the columns in `schema`.",
            file=file,
            line=top.first + 1,
        )
    return names


def _given_names(rows: list[_Row], options: CsvOptions, file: str) -> tuple[str, ...]:
    declared = tuple(options.declared_schema.names)
    numbered = tuple(f"column_{place + 1}" for place in range(len(rows[0].cells)))
    if set(declared) <= set(numbered):
        return numbered
    fits = any(row.used <= len(declared) <= len(row.cells) for row in rows)
    if not (fits or rows[0].guessed):
        raise DataError(
            f"the row has {len(numbered)} cell(s), but `schema` names {len(declared)} column(s). "
            "With no header, `schema` must name every column, in order.",
            file=file,
            line=rows[0].first + 1,
        )
    return declared
