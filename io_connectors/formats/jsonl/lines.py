"""Turns a range of a file into blocks of lines that are known to be JSON objects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.io_connectors.codecs.json_values._shredding import PADDING
from recordmill.io_connectors.codecs.json_values._spans import Value, scan_lines
from recordmill.io_connectors.codecs.json_values.shape import DESCRIPTIONS, Numbers
from recordmill.io_connectors.codecs.json_values.shredding import Shredder
from recordmill.io_connectors.codecs.text_lines import (
    ENCODING_ADVICE,
    FENCE,
    BadRow,
    refill,
    too_long,
)

_STEP_BYTES = 64 << 10
_FORM = "JSON Lines has one whole object on each line"
_NO_SPANS, _NO_LINES = np.empty((0, 3), np.int32), np.empty(0, np.int64)
NOT_UTF8 = f"this is not UTF-8 text. {ENCODING_ADVICE}"
HALF_A_PAIR = (
    "a \\u escape is half of a surrogate pair, as when an emoji is cut in two. "
    "Mend it, or set `max_bad_rows`."
)


@dataclass(frozen=True)
class Block:
    data: bytes
    records: Numbers
    lines: NDArray[np.int64]
    bad_rows: list[BadRow]
    size: int
    next_line: int
    numbers: NDArray[np.int64] | None = None
    """In an array, each record's number."""
    batch: pa.RecordBatch | None = None
    """Its rows, in place of `records`, if a shredder has taken it."""

    def bad_row(self, row: int, column: str, reason: str) -> BadRow:
        content = self.data[self.records[row, 0] : self.records[row, 1]]
        number = None if self.numbers is None else int(self.numbers[row])
        return BadRow(int(self.lines[row]), reason, content, column, record=number)


def blocks(
    stream: BinaryIO,
    held: bytes,
    line: int,
    limit: int | None,
    max_line: int,
    max_depth: int,
    shredder: Shredder | None = None,
) -> Iterator[Block]:
    """The lines that start in the next `limit` bytes, of which `held` have been read.

    `line` is the first one's number.
    """
    left, window = limit if limit is not None else 1 << 62, memoryview(b"")
    while left > 0:
        if len(held) > resources.sizes().text_block:
            # The parser cannot reuse what the last long row left in Arrow's pool.
            pa.default_memory_pool().release_unused()
            window, filled, final = _to_line_end(held, stream, max_line)
        else:
            wanted = len(held) + max(min(resources.sizes().text_block, left + 4096), len(held))
            if len(window) < wanted + PADDING:
                window = np.empty(wanted + PADDING + _STEP_BYTES, np.uint8).data
            filled = refill(window[:wanted], held, stream)
            final = filled < wanted
        if shredder and (quick := shredder.read(window, filled, left, final)):
            block = Block(
                b"", _NO_SPANS, _NO_LINES, [], quick.size, line + quick.lines, batch=quick.batch
            )
        else:
            block = _scanned(bytes(window[:filled]), line, left, final, max_line, max_depth)
        line, left, held = block.next_line, left - block.size, bytes(window[block.size : filled])
        final = final or any(bad.fatal for bad in block.bad_rows)
        if filled > 2 * resources.sizes().text_block:
            window = memoryview(b"")
        yield block
        if final:
            return
        # Or a long row would stay in memory while the next is read.
        del block
        quick = None


def _to_line_end(held: bytes, stream: BinaryIO, max_line: int) -> tuple[memoryview, int, bool]:
    """A window that ends soon after a long line, how much of it is filled, and if that is all."""
    window, final, more = bytearray(held), False, b""
    while not (final or b"\n" in more or b"\r" in more) and (not more or len(window) <= max_line):
        window += (more := stream.read(resources.sizes().text_block))
        final = not more
    filled = len(window)
    window += bytes(PADDING)
    return memoryview(window), filled, final


def _scanned(data: bytes, line: int, stop: int, final: bool, max_line: int, depth: int) -> Block:
    size, count, spans, line_offsets = scan_lines(data, stop, final, max_line, depth)
    lines, sound = line_offsets.astype(np.int64) + line, sound_objects(data, size, spans)
    bad_rows = [
        _bad_row(data[start:end], kind, int(number), max_line, depth)
        for (start, end, kind), number in zip(spans[~sound], lines[~sound], strict=True)
    ]
    return Block(data, spans[sound], lines[sound], bad_rows, size, line + count)


def sound_objects(data: bytes, size: int, spans: Numbers) -> NDArray[np.bool_]:
    """Which of the values in the first `size` bytes are objects in UTF-8."""
    sound: NDArray[np.bool_] = spans[:, 2] == Value.OBJECT
    if not data.isascii() and not _is_utf8(data[:size]):
        sound &= [_is_utf8(data[start:end]) for start, end, _ in spans.tolist()]
    return sound


def too_deep(limit: int) -> str:
    return f"the value nests deeper than {limit}. If that is meant, raise `max_depth`."


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _bad_row(text: bytes, kind: int, line: int, max_line: int, max_depth: int) -> BadRow:
    if kind == Value.TOO_LONG:
        return BadRow(line, too_long(max_line), b"", fatal=True)
    if not _is_utf8(text) or b"\0" in text[:4]:
        reason = NOT_UTF8
    elif kind == Value.TOO_DEEP:
        reason = too_deep(max_depth)
    elif text.startswith(b"["):
        reason = f"this is a JSON array, but {_FORM}. Mend it, or set `max_bad_rows`."
    elif text.lstrip().startswith(b"```"):
        reason = FENCE
    elif text.lstrip().startswith((b"//", b"/*", b"#")):
        reason = "this is a comment, and JSON has none. Remove it."
    elif text.strip() == b"{":
        reason = (
            f"this object spans lines, but {_FORM}. If it holds the records in an array, set `at` "
            "to its key, with `read_json`. Otherwise `jq -c .` converts it."
        )
    elif kind == Value.INVALID and re.search(rb",\s*([}\]]\s*)*$", text):
        reason = "this is not valid JSON (nothing follows its last comma). Mend it."
    elif kind == Value.INVALID and (cause := _syntax_error(text)):
        reason = f"this is not valid JSON ({cause}). Mend it, or set `max_bad_rows`."
    elif kind == Value.INVALID:
        # Python takes nothing else that the kernel refuses.
        reason = HALF_A_PAIR
    else:
        reason = f"this is {DESCRIPTIONS[kind]}, but {_FORM}."
    return BadRow(line, reason, text)


def _syntax_error(text: bytes) -> str | None:
    try:
        json.loads(text.decode(), parse_int=str, strict=False)
    except json.JSONDecodeError as error:
        return f"{error.msg.removesuffix(' at')} at character {error.colno}"
    except RecursionError:
        return "it nests too deeply"
    return None
