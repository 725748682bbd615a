"""Works out how one file is laid out: its delimiter, its header and where its rows begin."""

from __future__ import annotations

import csv
import itertools
import re
from dataclasses import dataclass

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.text_lines import ENCODING_ADVICE
from recordmill.io_connectors.formats.csv.headings import (
    Row,
    has_header,
    has_units,
    refuse_lower_table,
    title_rows,
)
from recordmill.io_connectors.formats.csv.options import STAND_IN, CsvOptions
from recordmill.io_connectors.storage.signatures import signature_of
from recordmill.schema import first_repeat

# In order of preference: the rarer in ordinary text, the more it says that each row has it.
DELIMITERS = "\t;|,"
RARE_DELIMITER = re.compile(r"[:~^#@$%*!<>|;]{2,4}|[¦§þ]")
_SAMPLE_ROWS = 60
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
    quotes_with_care: bool = False
    """Whether a line at the top quotes a delimiter or a quote, as a program's writer does."""

    @property
    def cell_end(self) -> str:
        """What separates the cells of scanned records."""
        return _one_byte(self.delimiter)

    @property
    def first_line(self) -> int:
        return len(self.preamble.splitlines()) + 1


def _one_byte(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else STAND_IN


def sniff(head: bytes, options: CsvOptions, file: str, more: bool = False) -> Layout | None:
    """The layout of a file whose first whole lines are `head`, or None if these hold nothing.

    If there is `more` to read, it is also None where the first row may be cut short.
    """
    _refuse_other_content(head, file)
    bom = _BOM if head.startswith(_BOM) else b""
    lines = head[len(bom) :].splitlines(keepends=True)
    skipped, delimiters = options.skip_rows or 0, list(DELIMITERS)
    if lines and not skipped and (hint := re.fullmatch(rb'"?sep=([\t -!#-~])"?\s*', lines[0])):
        skipped, delimiters = 1, [hint[1].decode()]
    if options.delimiter:
        delimiters = [options.delimiter]

    candidates = [(mark, first_rows(lines, skipped, mark, options)) for mark in delimiters]
    delimiter, rows = max(candidates, key=lambda candidate: fit_of(candidate[1], options))
    if not options.delimiter:
        _refuse_other_delimiter(lines, skipped, fit_of(rows, options), options, file)
    if not options.delimiter and fit_of(rows, options) == 0:
        delimiter = "\t" if isinstance(options.declared, str) else delimiters[-1]
        rows = dict(candidates).get(delimiter, rows)
    if not rows or (more and rows[0].guessed and len(head) < 2 * csv.field_size_limit()):
        return None
    title = title_rows(rows, options)
    top, *body = rows = rows[title:]
    refuse_lower_table(rows, options, file)
    is_named = has_header(top, body, options, file)
    skip_space = _is_padded([top] if is_named else rows, lines, delimiter)
    easytransfer = isinstance(options.declared, str) and not is_named and delimiter == "\t"
    names = _header_names(top, body, file) if is_named else _given_names(rows, options, file)
    last_heading = body.pop(0) if is_named and has_units(body, options, file) else top
    widths = [len(row.cells) for row in (body if is_named else rows)]
    return Layout(
        names=names,
        delimiter=delimiter,
        quoting=not easytransfer if options.quoting is None else options.quoting,
        has_header=is_named,
        preamble=bom + b"".join(lines[: last_heading.after if is_named else top.first]),
        skip_space=skip_space and not easytransfer,
        spare=max(len(top.cells), min(widths, default=0), len(names)) - len(names),
        title_lines=top.first if title else 0,
        all_quoted=all(_is_all_quoted(lines[row.first : row.after], delimiter) for row in rows),
        quotes_with_care=any(_needs_quotes(row, lines, delimiter) for row in rows),
    )


def _needs_quotes(row: Row, lines: list[bytes], delimiter: str) -> bool:
    if row.guessed or row.after > row.first + 1:
        return False
    doubled = b'""' in lines[row.first]
    return any(_one_byte(delimiter) in cell or (doubled and '"' in cell) for cell in row.cells)


def _is_all_quoted(lines: list[bytes], delimiter: str) -> bool:
    outside = b"".join(lines).rstrip(b"\r\n").split(b'"')[::2]
    return outside[0] == outside[-1] == b"" and set(outside) <= {b"", delimiter.encode()}


def _refuse_other_content(head: bytes, file: str) -> None:
    if signature := signature_of(head):
        raise DataError(signature.complaint(), file=file)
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
    for mark in RARE_DELIMITER.findall(texts[0]):
        counts = {text.count(mark) for text in texts}
        # One such mark in a row may be part of a value, as in an IPv6 address.
        if len(counts) == 1 and (counts != {1} or options.header is not False or options.declared):
            raise DataError(
                f'every line is divided by {mark}. Set `delimiter: "{mark}"`; or, if that is part '
                'of the text, `delimiter: ","`.',
                file=file,
                line=skipped + 1,
            )


def first_rows(lines: list[bytes], skipped: int, delimiter: str, options: CsvOptions) -> list[Row]:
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
    rows: list[Row] = []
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
            guess = Row(cells, first, first + 1, guessed=True)
            # With no row at all, the file would count as empty.
            return [*rows, guess] if any(cells) or not rows else rows
        if any(cell.strip() for cell in cells):
            rows.append(Row(cells, first, skipped + reader.line_num))
    return rows


def fit_of(rows: list[Row], options: CsvOptions) -> float:
    """How well a delimiter fits: mainly, the share of rows that are as wide as the header."""
    title = title_rows(rows, options)
    if not rows or len(rows[title].cells) < 2:
        return 0
    top, table = rows[title], rows[title:]
    fitting = sum(top.used <= len(row.cells) and row.used <= len(top.cells) for row in table)
    return fitting / len(table) - (0.2 if title else 0)


def _is_padded(rows: list[Row], lines: list[bytes], delimiter: str) -> bool:
    if delimiter == " " or rows[0].used < 2:
        return False
    padded = f"{delimiter} ".encode()
    return all(lines[row.first].count(padded) >= row.used - 1 for row in rows)


def _header_names(top: Row, body: list[Row], file: str) -> tuple[str, ...]:
    if not top.filled:
        reason = "the header has a stray quote and no names. Mend or remove that line."
        raise DataError(reason, file=file, line=top.first + 1)
    # An unnamed last column counts only if it holds a value.
    width = min(len(top.cells), max(row.used for row in [top, *body]))
    cells = top.cells[:width]
    names = tuple(cell.strip() or f"column_{number}" for number, cell in enumerate(cells, 1))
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


def _given_names(rows: list[Row], options: CsvOptions, file: str) -> tuple[str, ...]:
    declared = tuple(options.declared_schema.names)
    numbered = tuple(f"column_{index + 1}" for index in range(len(rows[0].cells)))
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
