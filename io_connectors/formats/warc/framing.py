"""Where records begin and end, in a plain file and in one that gzips each record.

FastWARC takes a cut record for a whole one, and cannot go on after damage. So records are cut
out here, and it parses each.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO, Literal, NamedTuple, cast

from isal import igzip_lib

from recordmill.errors import DataError

Layout = Literal["plain", "members", "stream"]
"""Not compressed; a gzip member for each record; or only readable from its start."""

HEADER_BYTES = 64 << 10
_STORED_BYTES = 64 << 10
_READ_BYTES = 1 << 20
IsalError = cast(type[Exception], igzip_lib.IsalError)
_GZIP = re.compile(rb"\x1f\x8b\x08")
_VERSION = re.compile(rb"WARC/\d\.\d{1,2}\r?\n")
# Inside a header, unless it ends a URL.
_NEXT_VERSION = re.compile(rb"WARC/(?<!/WARC/)\d\.\d{1,2}\r?\n")
_VERSION_BYTES = 11
_HEADER_END = re.compile(rb"\n\r?\n")
_LENGTH = re.compile(rb"\n(?i:content-length):[ \t]*(\d{1,18})[ \t]*\r?\n")
_TYPE = re.compile(rb"\n(?i:warc-type):[ \t]*(\w+)")
_USUAL_OPENING = re.compile(rb"WARC/1\.[01]\r\nWARC-Type: ([a-z]+)\r\n")
_GAP = re.compile(rb"[\r\n]*")
_TRAILER = re.compile(rb"\r\n\r\n|[\r\n]*(WARC/|\Z)")
_TRAILER_BYTES = 16
_NOTHING = memoryview(b"")
_CUT = "the record is cut short"


class Record(NamedTuple):
    offset: int
    type: bytes
    """Its `WARC-Type`, in lower case."""
    data: bytes
    """With its header. Only the start, unless it `is_whole`."""
    is_whole: bool


class Damage(NamedTuple):
    offset: int
    reason: str
    hides_records: bool = False
    """Whether the records around it may be wrong too, so that none can be trusted."""


class _Window:
    """A stream's content from `at` on, of which more is read on demand."""

    __slots__ = ("at", "base", "data", "read")

    def __init__(self, read: Callable[[int], bytes], base: int = 0) -> None:
        self.read, self.base = read, base
        self.data, self.at = b"", 0

    def fill(self, size: int) -> int:
        """Makes `size` bytes available, if there are so many. Returns how many are."""
        held = len(self.data) - self.at
        if held >= size or not (more := self.read(_READ_BYTES)):
            return held
        parts = [self.data[self.at :], more] if held else [more]
        held += len(more)
        while held < size and (more := self.read(_READ_BYTES)):
            parts.append(more)
            held += len(more)
        self.data, self.base, self.at = b"".join(parts), self.base + self.at, 0
        return held

    def skip(self, size: int) -> bool:
        while size and (step := min(size, self.fill(1))):
            self.at, size = self.at + step, size - step
        return not size

    def skip_gap(self) -> bool:
        """Moves past blank lines. Returns whether anything follows."""
        while self.fill(1):
            self.at = _GAP.match(self.data, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.data):
                return True
        return False

    def move_to(self, mark: re.Pattern[bytes], end: int | None = None) -> bool:
        """Moves to the next match. Gives up somewhere past `end`."""
        while end is None or self.base + self.at < end:
            held = self.fill(2 * _VERSION_BYTES)
            if found := mark.search(self.data, self.at):
                self.at = found.start()
                return True
            if held < 2 * _VERSION_BYTES:
                break
            self.at = len(self.data) - _VERSION_BYTES
        return False

    def take(self, offset: int, limit: int) -> Record | Damage:
        """The record that begins here, with at most about `limit` bytes of its block."""
        end = _HEADER_END.search(self.data, self.at, self.at + HEADER_BYTES)
        held = 0 if end else self.fill(HEADER_BYTES)
        data, at = self.data, self.at
        if not _VERSION.match(data, at):
            is_cut = not end and held < _VERSION_BYTES and b"WARC/".startswith(data[at : at + 5])
            return Damage(offset, _CUT if is_cut else "no WARC record begins here")
        if not (end := end or _HEADER_END.search(data, at, at + HEADER_BYTES)):
            too_long = f"the record's header is longer than {HEADER_BYTES:,} bytes"
            return Damage(offset, _CUT if held < HEADER_BYTES else too_long)
        body = end.end()
        length, kind = _LENGTH.search(data, at, body), _TYPE.search(data, at, body)
        if not (length and kind) or _NEXT_VERSION.search(data, at + 1, body):
            return Damage(offset, "the record's header is damaged")
        size = body - at + int(length[1])
        kept = min(size, body - at + limit)
        if self.fill(kept + _TRAILER_BYTES) < kept:
            return Damage(offset, _CUT)
        content, rest = self.data[self.at : self.at + kept], kept
        if kept < size:
            if not self.skip(size):
                return Damage(offset, _CUT)
            self.fill(_TRAILER_BYTES)
            rest = 0
        if not _TRAILER.match(self.data, self.at + rest):
            return Damage(offset, "the record does not end where its Content-Length says")
        self.at += rest
        return Record(offset, kind[1].lower(), content, kept == size)


class _Member:
    """The content of the gzip member at which a window stands. It moves the window past it."""

    __slots__ = ("_inflater", "_stored")

    def __init__(self, stored: _Window) -> None:
        self._stored = stored
        self._inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)

    @property
    def has_ended(self) -> bool:
        return self._inflater.eof

    def read(self, size: int) -> bytes:
        inflater, stored = self._inflater, self._stored
        while not inflater.eof:
            data, is_starved = _NOTHING, False
            if inflater.needs_input:
                is_starved = not stored.fill(1)
                data = memoryview(stored.data)[stored.at : stored.at + _STORED_BYTES]
                stored.at += len(data)
            content = inflater.decompress(data, size)
            if inflater.eof:
                _give_back(stored, inflater.unused_data)
            elif is_starved and not content:
                raise EOFError
            if content:
                return content
        return b""


def _give_back(window: _Window, unused: bytes) -> None:
    window.at -= len(unused)
    if window.at < 0:
        window.data = unused[: -window.at] + window.data
        window.base, window.at = window.base + window.at, 0


def _window_at(stream: BinaryIO, offset: int) -> _Window:
    """It reads little at first, since a caller may want just one record."""
    stream.seek(offset)
    steps = iter([_STORED_BYTES] * 4)
    return _Window(lambda size: stream.read(next(steps, size)), offset)


def gzips_each_record(stream: BinaryIO) -> bool:
    """Whether a gzip file's first member is one record, or is too damaged to tell."""
    window = _Window(_Member(_window_at(stream, 0)).read)
    try:
        return isinstance(window.take(0, 0), Record) and not window.skip_gap()
    except EOFError:
        return False
    except IsalError:
        return True


def next_start(stream: BinaryIO, layout: Layout, offset: int, end: int) -> int:
    """The first place from `offset` on that looks like a record's start, or else `end`.

    It may be inside a record, if a WARC file was itself crawled.
    """
    window = _window_at(stream, offset)
    while window.move_to(_VERSION if layout == "plain" else _GZIP, end):
        if layout == "plain" or _inflates_to_record(window):
            return min(window.base + window.at, end)
        window.at += 1
    return end


def _inflates_to_record(window: _Window) -> bool:
    window.fill(4096)
    head = window.data[window.at : window.at + 4096]
    try:
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
        return bool(_VERSION.match(inflater.decompress(head, _VERSION_BYTES)))
    except IsalError:
        return False


class Records:
    """The records that begin from `start` to before `end`, in a stored file of `size` bytes."""

    def __init__(
        self, stream: BinaryIO, layout: Layout, start: int, end: int, size: int, limit: int
    ) -> None:
        self._stream, self._layout, self._end, self._size = stream, layout, end, size
        self._limit = limit
        self.position = start
        """Where the next one begins."""

    def __iter__(self) -> Iterator[Record | Damage]:
        read = self._plain if self._layout == "plain" else self._members
        while self.position < self._end:
            if damage := (yield from read(_window_at(self._stream, self.position))):
                start = next_start(self._stream, self._layout, damage.offset + 1, self._size)
                self.position = start
                passed = f", and no record can be read in the next {start - damage.offset:,} bytes"
                yield damage._replace(reason=damage.reason + passed)

    def _plain(self, window: _Window) -> Generator[Record, None, Damage | None]:
        while window.skip_gap():
            self.position = window.base + window.at
            if self.position >= self._end:
                return None
            record = window.take(self.position, self._limit)
            if isinstance(record, Damage):
                return record
            yield record
        self.position = self._size
        return None

    def _members(self, stored: _Window) -> Generator[Record | Damage, None, Damage | None]:
        while stored.fill(1):
            self.position = offset = stored.base + stored.at
            if offset >= self._end:
                return None
            count = 0
            try:
                member = _Member(stored)
                content = member.read(_READ_BYTES)
                if member.has_ended and (kind := _type_if_usual(content, self._limit)):
                    yield Record(offset, kind, content, True)
                    continue
                window = _Window(member.read)
                window.data = content
                for record in _in_stream(window, self._limit, offset):
                    yield record
                    count += 1
            except EOFError:
                return Damage(offset, _CUT)
            except IsalError:
                return Damage(offset, "the record's gzip member is damaged", count > 0)
        self.position = self._size
        return None


def _type_if_usual(content: bytes, limit: int) -> bytes | None:
    """Spares the general way for a member that is exactly one record, as crawlers spell it."""
    if (opening := _USUAL_OPENING.match(content)) and len(content) <= limit:
        body = content.find(b"\r\n\r\n", 0, HEADER_BYTES) + 4
        length = b"\nContent-Length: %d\r\n" % (len(content) - body - 4)
        if content.find(length, 0, body) > 0 and content.endswith(b"\r\n\r\n"):
            return opening[1]
    return None


def _in_stream(window: _Window, limit: int, offset: int | None) -> Iterator[Record | Damage]:
    has_more = window.skip_gap()
    while has_more:
        start = window.base + window.at
        record = window.take(start if offset is None else offset, limit)
        # Looking ahead reaches the end of a member, and so its checksum.
        if isinstance(record, Damage):
            window.at += start == window.base + window.at
            has_more = window.move_to(_VERSION)
        else:
            has_more = window.skip_gap()
        yield record


def streamed(stream: Any, limit: int) -> Iterator[Record | Damage]:
    """The records of a stream that cannot seek, with their offsets in its content."""
    window = _Window(getattr(stream, "read1", stream.read))
    try:
        yield from _in_stream(window, limit, None)
    except DataError as failure:
        # What comes before a cut is sound. Other damage may show only in the last checksum.
        if not isinstance(failure.__cause__, EOFError):
            raise
        yield Damage(window.base + window.at, _CUT)
