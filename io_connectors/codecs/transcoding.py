"""Text input in any encoding, and where such input can be cut."""

from __future__ import annotations

import io
from typing import Any, BinaryIO

import pyarrow as pa

from recordmill.errors import DataError
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.storage.compression import Codec


class _Transcoded(io.RawIOBase):
    def __init__(self, stored: BinaryIO, encoding: str, file: str) -> None:
        self._reader = pa.transcoding_input_stream(pa.PythonFile(stored, "r"), encoding, "utf-8")
        self._encoding = encoding
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._reader.read(len(buffer))
        except UnicodeError as failure:
            raise DataError(
                f"this is not {self._encoding} text ({getattr(failure, 'reason', failure)}). "
                "Set `encoding` to the one it was saved in.",
                file=self._file,
            ) from None
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)


def as_utf8(stream: BinaryIO, encoding: str, file: str) -> BinaryIO:
    """The stream's text in UTF-8. Text that is already so is passed on unchecked."""
    return stream if encoding == "utf-8" else io.BufferedReader(_Transcoded(stream, encoding, file))


def byte_ranges(
    file: InputFile, codec: Codec, encoding: str, size: int
) -> list[tuple[int, int | None]]:
    """Equal ranges of at most `size` bytes. Only plain UTF-8 can be read from the middle."""
    parts = max(1, -(-file.size // size)) if codec == "none" and encoding == "utf-8" else 1
    cuts = [file.size * part // parts for part in range(1, parts)]
    return list(zip([0, *cuts], [*cuts, None], strict=True))
