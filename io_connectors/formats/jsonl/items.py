"""Turns one JSON array, of any size, into blocks of items that are known to be objects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from recordmill import resources
from recordmill.errors import DataError, suggestion
from recordmill.io_connectors.codecs.json_values._spans import Value, scan_items, skip_nested
from recordmill.io_connectors.codecs.json_values.shape import DESCRIPTIONS
from recordmill.io_connectors.codecs.text_lines import BadRow, too_long
from recordmill.io_connectors.formats.jsonl.lines import (
    HALF_A_PAIR,
    NOT_UTF8,
    Block,
    sound_objects,
    too_deep,
)

_BOM = b"\xef\xbb\xbf"
_SPACES = re.compile(rb"[ \t\r\n]*")
_KEY = re.compile(rb'("(?:[^"\\]|\\.)*+")[ \t\r\n]*:')
_LITERAL = re.compile(rb"[\w.+-]+")
_ESCAPES = re.compile(
    rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_KEYS_SHOWN = 20
_CUT_SHORT = "the file ends before its JSON does. Copy or write it again."


def starts_as_array(head: bytes) -> bool:
    """Whether it is an array of objects. `[1, 2]` may be a bad first line among good ones."""
    return bool(re.match(rb"\s*\[\s*[{\]]", head.removeprefix(_BOM)))


class _Cursor:
    def __init__(self, stream: BinaryIO, head: bytes, file: str) -> None:
        self._stream = stream
        self._file = file
        self.data = head
        self.at = 0
        self.final = False
        self.line = 1
        self.offset = 0
        self.advance(len(_BOM) if head.startswith(_BOM) else 0)

    def fill(self) -> None:
        """Drops what has been passed, and reads on."""
        held = self.data[self.at :]
        wanted = max(resources.sizes().text_block, len(held))
        more = self._stream.read(wanted)
        self.data, self.at, self.final = held + more, 0, len(more) < wanted

    def advance(self, size: int) -> None:
        self.line += self.data.count(b"\n", self.at, self.at + size)
        self.at, self.offset = self.at + size, self.offset + size

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if not self.final and len(self.data) - self.at < resources.sizes().json_lookahead:
            self.fill()
        matched = pattern.match(self.data, self.at)
        self.advance(matched.end() - self.at if matched else 0)
        return matched

    def peek(self) -> bytes:
        """The next byte that is no space, or none at the end."""
        self.match(_SPACES)
        while self.at == len(self.data) and not self.final:
            self.match(_SPACES)
        return self.data[self.at : self.at + 1]

    def take(self, byte: bytes) -> bool:
        is_next = self.peek() == byte
        self.advance(is_next)
        return is_next

    def leave(self, depth: int, quoting: int = 0) -> None:
        """Passes the ends of that many objects and arrays, or of a string."""
        while True:
            size, depth, quoting = skip_nested(memoryview(self.data)[self.at :], depth, quoting)
            self.advance(size)
            if not (depth or quoting):
                return
            if self.final:
                raise self.error(_CUT_SHORT)
            self.fill()

    def skip_value(self) -> None:
        if self.take(b'"'):
            self.leave(0, 1)
        elif self.take(b"[") or self.take(b"{"):
            self.leave(1)
        elif not self.match(_LITERAL):
            raise self.unexpected("a value")

    def members(self) -> Iterator[str]:
        """The keys of the object that has just been opened. The caller passes each value."""
        more = not self.take(b"}")
        while more:
            self.peek()
            try:
                matched = self.match(_KEY)
                key = json.loads(matched[1] if matched else b"", strict=False)
            except ValueError:
                raise self.unexpected("a key") from None
            yield key
            if not (more := self.take(b",")) and not self.take(b"}"):
                raise self.unexpected("',' or '}'")

    def unexpected(self, wanted: str) -> DataError:
        if not self.peek():
            return self.error(_CUT_SHORT)
        if not self.offset and b"\0" in self.data[:4]:
            return self.error(NOT_UTF8)
        return self.error(f"this is not valid JSON ({wanted} should come here). Mend it.")

    def error(self, reason: str) -> DataError:
        return DataError(reason, file=self._file, line=self.line, offset=self.offset)


def _enter(cursor: _Cursor, at: str | None) -> int:
    """Moves to the array's first item, and says how many objects are around it."""
    if not at and cursor.take(b"["):
        return 0
    if at and cursor.peek() == b"[":
        raise cursor.error("the file itself is the array. Leave out `at`.")
    if not cursor.take(b"{"):
        raise cursor.unexpected("an object" if at else "an array")
    arrays: list[str] = []
    if depth := _find(cursor, at or "", "", arrays):
        return depth
    if at:
        raise cursor.error(f"there is no array at '{at}'. {suggestion(at, arrays)}")
    if cursor.peek():
        raise cursor.error("this file has several objects, not one array. Use `read_jsonl`.")
    known = f"Set `at` to the key of the records: {', '.join(arrays)}."
    raise cursor.error(f"this is an object, not an array. {known if arrays else 'It holds none.'}")


def _find(cursor: _Cursor, at: str, prefix: str, arrays: list[str]) -> int:
    for key in cursor.members():
        path = prefix + key
        if at and path == at and cursor.take(b"["):
            return 1
        # One level is searched even off the path, so that a message can name what is there.
        if (at.startswith(f"{path}.") or not prefix) and cursor.take(b"{"):
            if depth := _find(cursor, at, f"{path}.", arrays):
                return depth + 1
            continue
        if cursor.peek() == b"[" and len(arrays) < _KEYS_SHOWN:
            arrays.append(path)
        cursor.skip_value()
    return 0


def item_blocks(
    stream: BinaryIO, head: bytes, file: str, at: str | None, max_item: int, max_depth: int
) -> Iterator[Block]:
    """The items of the array at the dotted path `at`. `head` has been read from the stream."""
    cursor = _Cursor(stream, head, file)
    if not cursor.peek():
        return
    depth, count, closed, reported = _enter(cursor, at), 0, False, 0
    while not closed:
        if cursor.at or len(cursor.data) < resources.sizes().text_block:
            cursor.fill()
        data = cursor.data
        limits = not count, cursor.final, max_item, max_depth
        size, closed, spans, line_offsets = scan_items(data, *limits)
        halves = _lone_surrogates(data) if Value.INVALID in spans[-1:, 2] else []
        if halves:
            # The item's end can still be found, so it is one bad row and not the end of the array.
            size, closed, spans, line_offsets = scan_items(_blanked(data, halves), *limits)
        is_whole = np.searchsorted(halves, spans[:, 0]) == np.searchsorted(halves, spans[:, 1])
        lines = line_offsets.astype(np.int64) + cursor.line
        sound = sound_objects(data, size, spans) & is_whole
        numbers = np.arange(len(spans)) + count + 1
        bad_rows = [
            _bad_row(cursor, span, int(line), int(number), max_item, max_depth)
            for span, line, number in zip(
                spans[~sound].tolist(), lines[~sound], numbers[~sound], strict=True
            )
        ]
        cursor.advance(size)
        passed, reported, count = cursor.offset - reported, cursor.offset, count + len(spans)
        yield Block(data, spans[sound], lines[sound], bad_rows, passed, cursor.line, numbers[sound])
        if any(bad.fatal for bad in bad_rows):
            return
        if not size:
            cursor.fill()
    cursor.leave(depth)
    if cursor.peek():
        raise cursor.error("there is more after the end of the JSON. Put one array in each file.")


def _lone_surrogates(data: bytes) -> list[int]:
    return [escape.start() for escape in _ESCAPES.finditer(data) if escape["half"]]


def _blanked(data: bytes, escapes: list[int]) -> bytes:
    blanked = np.frombuffer(data, np.uint8).copy()
    blanked[escapes] = ord(" ")
    return blanked.tobytes()


def _bad_row(
    cursor: _Cursor, span: list[int], line: int, number: int, max_item: int, max_depth: int
) -> BadRow:
    start, end, kind = span
    if kind == Value.TOO_LONG:
        reason = too_long(max_item, "item")
    elif kind == Value.TOO_DEEP:
        reason = too_deep(max_depth)
    elif kind == Value.INVALID and end == len(cursor.data):
        reason = _CUT_SHORT
    elif kind == Value.INVALID:
        is_last = cursor.data[end : end + 1] in b"]}" and cursor.data[:end].rstrip()[-1:] == b","
        cause = ": a comma comes before the closing bracket" if is_last else ""
        reason = f"this is not valid JSON at byte offset {cursor.offset + end}{cause}. Mend it."
    elif kind == Value.OBJECT:
        reason = HALF_A_PAIR if _lone_surrogates(cursor.data[start:end]) else NOT_UTF8
    else:
        reason = f"this is {DESCRIPTIONS[kind]}, not an object. Mend it, or set `max_bad_rows`."
    fatal = kind >= Value.INVALID
    return BadRow(line, reason, b"" if fatal else cursor.data[start:end], None, fatal, number)
