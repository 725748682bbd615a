"""Opens one file and finds its layout."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.text_lines import too_long
from recordmill.io_connectors.codecs.transcoding import as_utf8
from recordmill.io_connectors.datasets.file_source import open_input
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.formats.csv.layout import Layout, sniff
from recordmill.io_connectors.formats.csv.options import CsvOptions
from recordmill.io_connectors.storage.compression import Codec

_HEAD_BYTES = 64 << 10


@dataclass(frozen=True)
class OpenFile:
    stream: BinaryIO
    layout: Layout | None
    """None if the file holds nothing."""
    held: bytes
    """What has been read past the layout's preamble."""


@contextlib.contextmanager
def open_table(
    file: InputFile, codec: Codec, options: CsvOptions, usual: Layout | None
) -> Iterator[OpenFile]:
    """Opens a file as UTF-8. One that starts as the `usual` layout does is not sniffed again."""
    with open_input(file, codec) as stored:
        stream = as_utf8(stored, options.encoding, file.name)
        head = stream.read(max(_HEAD_BYTES, len(usual.preamble) + 1 if usual else 0))
        if usual and starts_alike(head, usual):
            yield OpenFile(stream, usual, head[len(usual.preamble) :])
            return
        if usual and usual.verbatim:
            reason = "the header is not the one that the manifest describes. Restore the shard."
            raise DataError(reason, file=file.name, line=1)
        head, layout = _sniffed(stream, head, options, file.name)
        yield OpenFile(stream, layout, head[len(layout.preamble) :] if layout else b"")


def starts_alike(head: bytes, usual: Layout) -> bool:
    if usual.verbatim or not head.startswith(usual.preamble):
        return head.startswith(usual.preamble)
    first_row = head[len(usual.preamble) :][:4096].partition(b"\n")[0]
    if usual.has_header:
        # Rows may end with a delimiter that the header lacks, which only sniffing finds.
        spare = first_row.count(usual.delimiter.encode()) >= len(usual.names) + usual.spare
        ends = usual.preamble.endswith(b"\n")
        return ends and not (spare and first_row.rstrip().endswith(usual.delimiter.encode()))
    whole = first_row.count(usual.delimiter.encode()) + 1 == len(usual.names)
    return whole and not usual.preamble and not head.startswith(b"\xef\xbb\xbf")


def _sniffed(
    stream: BinaryIO, head: bytes, options: CsvOptions, file: str
) -> tuple[bytes, Layout | None]:
    """Reads on until the head holds a few whole lines."""
    ended = len(head) < _HEAD_BYTES
    while True:
        whole = len(head) if ended else max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1
        lines = max(head.count(b"\n", 0, whole), head.count(b"\r", 0, whole))
        too_much = len(head) > options.max_line_bytes
        if ended or too_much or lines > (options.skip_rows or 0) + 2:
            layout = sniff(head[:whole], options, file, more=not (ended or too_much))
            if layout or ended:
                return head, layout
            if too_much:
                raise DataError(too_long(options.max_line_bytes), file=file, line=lines + 1)
        wanted = min(len(head), options.max_line_bytes + 1 - len(head))
        more = stream.read(wanted)
        head, ended = head + more, len(more) < wanted
