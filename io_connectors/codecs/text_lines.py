"""What the readers of lines share: line ends, encodings, limits and bad rows."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from typing import Annotated, BinaryIO

import pydantic

from recordmill.errors import DataError

LINE_END = re.compile(rb"\n|\r\n|\r(?=[^\n])")
_STEP_BYTES = 64 << 10
ENCODING_ADVICE = "Set `encoding` to the one it was saved in, such as cp1252 or utf-16."
FENCE = "this is a Markdown fence, as around a chat's answer. Remove it and its pair."


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        canonical = codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"unknown encoding '{name}'. Try utf-8, utf-16 or cp1252.") from None
    return "utf-8" if canonical == "utf-8-sig" else canonical


Encoding = Annotated[str, pydantic.AfterValidator(_encoding)]
SizeLimit = Annotated[int, pydantic.Field(gt=0, le=1 << 29)]


@dataclass(frozen=True)
class BadRow:
    line: int
    reason: str
    content: bytes
    column: str | None = None
    fatal: bool = False
    """Nothing after it can be read."""
    record: int | None = None
    """Its number, where one line may hold many."""

    def error(self, file: str) -> DataError:
        return DataError(
            self.reason, file=file, line=self.line, record=self.record, column=self.column
        )


def too_long(limit: int, what: str = "line") -> str:
    return f"the {what} is longer than {limit:,} bytes. If that is meant, raise `max_line_bytes`."


def refill(window: memoryview, held: bytes, stream: BinaryIO) -> int:
    """Puts `held` and then the stream into the window. Returns how much of it they fill."""
    filled = len(held)
    window[:filled] = held
    while filled < len(window) and (got := stream.readinto(window[filled:])):  # type: ignore[attr-defined]
        filled += got
    return filled


def seek_line(stream: BinaryIO, offset: int, end: int | None) -> int:
    """Moves to the first line that starts at or after `offset`, or to `end` if none does before."""
    position = offset - 1
    while end is None or position < end:
        stream.seek(position)
        data = stream.read(_STEP_BYTES)
        line_end = LINE_END.search(data)
        if line_end or len(data) < _STEP_BYTES:
            position += line_end.end() if line_end else len(data)
            break
        position += len(data) - 1
    return stream.seek(position)
