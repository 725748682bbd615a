"""`read_text`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, BinaryIO, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import value_offsets
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.text_lines import (
    ENCODING_ADVICE,
    Encoding,
    SizeLimit,
    seek_line,
    too_long,
)
from recordmill.io_connectors.codecs.transcoding import as_utf8, byte_ranges
from recordmill.io_connectors.datasets.file_source import (
    NEVER_CUT,
    FileSource,
    FileSplit,
    open_input,
)
from recordmill.io_connectors.datasets.inputs import Listing
from recordmill.io_connectors.storage.signatures import signature_of
from recordmill.source_protocols import Numbered, NumbersRows

_BOM = b"\xef\xbb\xbf"
_STEP_BYTES = 64 << 10
_BLANKS = " \t\f"
_BLANK_LINE = re.compile(rb"(?:\n|\r(?!\n))(?=[ \t\f]*[\r\n])")
_TO_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\f]*\n")
_HAS_NUL = "it has a NUL byte, as binary data has. Remove it or, for UTF-16 text, set `encoding`."


class TextSource(FileSource, NumbersRows):
    """Reads plain text into the column `text`. Every line end becomes `\\n`."""

    _wire_name = "TextSource"
    format: ClassVar[str] = "text"
    unit: ClassVar[str] = "line"

    by: Literal["line", "paragraph", "file"] = "line"
    """What a row is. An empty line is a row too. Paragraphs are parted by blank lines."""
    encoding: Encoding = "utf-8"
    """Any encoding that Python knows, such as `utf-16` or `cp1252`."""
    max_line_bytes: SizeLimit = 64 << 20
    """The longest line, paragraph or file. At most 512 MiB."""

    def plan_files(self, listing: Listing) -> SourcePlan:
        codecs = storage.in_parallel(self.codec_of, listing.files, self.path[0])
        size = NEVER_CUT if self.by == "file" else self.split_size(listing)
        splits = [
            FileSplit(
                input=file,
                file=file.name,
                codec=codec,
                start=start,
                end=end,
                size=(end or self.content_size(file, codec)) - start,
            )
            for file, codec in zip(listing.files, codecs, strict=True)
            for start, end in byte_ranges(file, codec, self.encoding, size)
        ]
        return SourcePlan(schema=pa.schema([("text", pa.string())]), splits=splits, inputs={})

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        return (batch for batch, _ in self.read_numbered(split, schema, context))

    def read_numbered(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[Numbered]:
        reported = 0
        above: int | None = None
        for block, before in self._blocks(split):
            texts, lines = self._rows(block)
            lines += before
            if len(block) > self.max_line_bytes:
                for row in np.flatnonzero(np.diff(value_offsets(texts)) > self.max_line_bytes):
                    raise self._too_long(split, int(lines[row]))
            if b"\0" in block or not _is_utf8(texts):
                above = self._lines_above(split) if above is None else above
                texts, lines = _sound(texts, lines, above, split.file, context)
            if len(texts):
                yield pa.RecordBatch.from_arrays([texts], schema=schema), lines
            step = min(len(block), split.size - reported)
            context.advance(step)
            reported += step
        context.advance(split.size - reported)

    def count_numbers(self, split: Any) -> int:
        return sum(block.count(b"\n") for block, _ in self._blocks(split))

    def _rows(self, block: bytes) -> tuple[pa.Array, NDArray[np.int64]]:
        """Unchecked text, and the line of the block on which each row starts."""
        if self.by == "file":
            return pa.array([block], pa.binary()).view(pa.string()), np.ones(1, np.int64)
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        offsets = np.concatenate([[0], ends - np.arange(len(ends))]).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block.replace(b"\n", b""))]
        lines = pa.Array.from_buffers(pa.string(), len(ends), buffers)
        if self.by == "line":
            return lines, np.arange(1, len(lines) + 1)
        is_filled = np.diff(value_offsets(pc.ascii_ltrim(lines, _BLANKS))) > 0
        is_first = is_filled & ~np.concatenate([[False], is_filled[:-1]])
        edges = np.append(np.flatnonzero(is_first[is_filled]), is_filled.sum()).astype(np.int32)
        paragraphs = pa.ListArray.from_arrays(edges, lines.filter(is_filled))
        return pc.binary_join(paragraphs, "\n"), np.flatnonzero(is_first) + 1

    def _blocks(self, split: FileSplit) -> Iterator[tuple[bytes, int]]:
        """Whole rows, each line ended by `\\n`, and how many of the split's lines precede them."""
        held, lines = b"", 0
        for text in self._text(split):
            held += text
            if self.by == "line":
                size = held.rfind(b"\n") + 1
            else:
                whole = self.by == "paragraph" and _TO_LAST_BLANK_LINE.match(held)
                size = whole.end() if whole else 0
            if size:
                block, held = held[:size], held[size:]
                yield block, lines
                lines += block.count(b"\n")
            if len(held) > self.max_line_bytes + _STEP_BYTES:
                raise self._too_long(split, lines + 1)
        if self.by == "file":
            yield held, 0
        elif held:
            yield held.removesuffix(b"\n") + b"\n", lines

    def _text(self, split: FileSplit) -> Iterator[bytes]:
        with open_input(split.input, split.codec) as stored:
            stream, left = as_utf8(stored, self.encoding, split.input.name), NEVER_CUT
            start = 0
            if not split.is_whole_file:
                size = split.input.size
                start = split.start and self._boundary(stream, split.start, split.end or size)
                if start >= (split.end or size):
                    return
                left = (self._boundary(stream, split.end, size) if split.end else size) - start
                stream.seek(start)
            step = max(resources.sizes().text_block, len(_BOM))
            # Asking for a large block costs more than reading a tiny file.
            wanted, after_return = min(step, _STEP_BYTES), False
            while text := stream.read(min(left, wanted)):
                left, wanted = left - len(text), step
                if not start:
                    _refuse_other_content(text, split.input.name)
                    text, start = text.removeprefix(_BOM), 1
                text, after_return = text[after_return and text[0] == 10 :], text.endswith(b"\r")
                yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text

    def _boundary(self, stream: BinaryIO, offset: int, end: int) -> int:
        """Where the first line from `offset` on begins or, by paragraph, the first blank one."""
        if self.by == "line":
            return seek_line(stream, offset, end)
        position = stream.seek(offset - 1)
        held = b""
        while position < end and (more := stream.read(_STEP_BYTES)):
            held += more
            if blank := _BLANK_LINE.search(held):
                return position + blank.end()
            passed = max(0, len(held.rstrip(_BLANKS.encode())) - 1)
            position, held = position + passed, held[passed:]
        return end

    def _lines_above(self, split: FileSplit) -> int:
        """Only a message needs them, so they are counted only for one."""
        if not split.start:
            return 0
        return self.count_numbers(FileSplit(input=split.input, size=0, end=split.start))

    def _too_long(self, split: FileSplit, line: int) -> DataError:
        reason = too_long(self.max_line_bytes, self.by)
        return DataError(reason, file=split.file, line=self._lines_above(split) + line)


def _refuse_other_content(head: bytes, file: str) -> None:
    if signature := signature_of(head[:4096]):
        raise DataError(signature.complaint(), file=file)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise DataError("this is UTF-16 text. Set `encoding: utf-16`.", file=file, line=1)


def _is_utf8(texts: pa.Array) -> bool:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _sound(
    texts: pa.Array, lines: NDArray[np.int64], above: int, file: str, context: Context
) -> tuple[pa.Array, NDArray[np.int64]]:
    is_sound = np.ones(len(texts), bool)
    for row, text in enumerate(texts.view(pa.binary()).to_pylist()):
        try:
            text.decode()
            at, reason = text.find(b"\0"), _HAS_NUL
        except UnicodeDecodeError as failure:
            at, reason = failure.start, f"this is not UTF-8 text. {ENCODING_ADVICE}"
        if at >= 0:
            is_sound[row] = False
            line = above + int(lines[row]) + text.count(b"\n", 0, at)
            context.reject(DataError(reason, file=file, line=line), text)
    return texts.filter(is_sound), lines[is_sound]
