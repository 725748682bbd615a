"""Whole-stream compression: telling it by content, reading it strictly, writing it repeatably."""

from __future__ import annotations

import bz2
import io
import lzma
from collections.abc import Callable
from typing import Annotated, Any, BinaryIO, Literal, cast

import pyarrow as pa
import pydantic
from isal import igzip_lib, isal_zlib

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.storage.files import is_the_stores

Codec = Literal["none", "gzip", "zlib", "bzip2", "zstd", "xz"]
SUFFIXES: dict[Codec, str] = {
    "none": "",
    "gzip": ".gz",
    "zlib": ".zz",
    "bzip2": ".bz2",
    "zstd": ".zst",
    "xz": ".xz",
}
LEVELS: dict[Codec, range] = {
    "gzip": range(1, 10),
    "zlib": range(1, 10),
    "bzip2": range(1, 10),
    "zstd": range(1, 20),
    "xz": range(1, 10),
}
HEAD_BYTES = 4096
_BLOCK_BYTES = 1 << 20
# A stream's header says how much memory it wants. `xz -9` asks for 65 MiB.
_XZ_MEMORY_BYTES = 1100 << 20
_IsalError = cast(type[Exception], igzip_lib.IsalError)


def _codec_name(value: Any) -> Any:
    # TensorFlow spells them "GZIP", "ZLIB" and "".
    return (value.lower() or "none") if isinstance(value, str) else value


Compression = Annotated[Codec, pydantic.BeforeValidator(_codec_name)]


def codec_named(name: Any, key: str) -> Codec:
    """The codec that an argument called `key` names, in our spelling or TensorFlow's."""
    for codec in SUFFIXES:
        if codec == _codec_name(getattr(name, "value", name)):
            return codec
    raise ConfigError(f"should be one of {', '.join(SUFFIXES)}.", key=key)


def detect(head: bytes) -> Codec:
    """The codec of a file that starts with `head`, its first `HEAD_BYTES`."""
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        return "zstd"
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bzip2"
    if head.startswith(b"\xfd7zXZ\0"):
        return "xz"
    return "zlib" if _inflates(head) else "none"


def _inflates(head: bytes) -> bool:
    # zlib's two-byte header also starts ordinary text ("x^2,y"), so try the bytes behind it.
    if len(head) < 8 or head[0] != 0x78 or int.from_bytes(head[:2]) % 31 or head[1] & 0x20:
        return False
    if head.isascii():
        return False
    try:
        isal_zlib.decompressobj().decompress(head, _BLOCK_BYTES)
    except _IsalError:
        return False
    return True


_MEMBER_READERS: dict[Codec, Callable[[], Any]] = {
    "gzip": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP),
    "zlib": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, _XZ_MEMORY_BYTES),
}


class _Members:
    """Reads a stream member by member. Arrow's reader fails on some valid joined bzip2 streams."""

    def __init__(self, stored: BinaryIO, codec: Codec) -> None:
        self._stored = stored
        self._new_member = _MEMBER_READERS[codec]
        self._member: Any = None
        self._unused = b""
        self._padding = b"\0" if codec == "xz" else b""

    def read(self, size: int) -> bytes:
        while True:
            data = b""
            if self._member is None or self._member.needs_input:
                data, self._unused = self._unused or self._stored.read(_BLOCK_BYTES // 4), b""
                if not data and self._member is None:
                    return b""
            if self._member is None:
                if not (data := data.lstrip(self._padding)):
                    continue
                self._member = self._new_member()
            starved = self._member.needs_input and not data
            plain: bytes = self._member.decompress(data, size)
            if self._member.eof:
                self._unused, self._member = self._member.unused_data, None
            elif starved and not plain:
                raise EOFError("it ends early")
            if plain:
                return plain


class _Decompressed(io.RawIOBase):
    def __init__(self, stored: BinaryIO, codec: Codec, file: str) -> None:
        self._stored = stored
        self._codec = codec
        self._file = file
        self._position = 0
        self._reader = (
            pa.CompressedInputStream(stored, codec) if codec == "zstd" else _Members(stored, codec)
        )

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        try:
            plain = self._reader.read(min(len(view), _BLOCK_BYTES)) if len(view) else b""
        except (EOFError, OSError, pa.ArrowException, _IsalError, lzma.LZMAError) as failure:
            if is_the_stores(failure):
                raise
            raise DataError(
                f"the {self._codec} stream is cut short or damaged after {self._position:,} bytes "
                f"of content ({failure}). Copy the file again or, if it is not {self._codec}, "
                "set `compression`.",
                file=self._file,
                offset=self._stored.tell(),
            ) from failure
        view[: len(plain)] = plain
        self._position += len(plain)
        return len(plain)

    def close(self) -> None:
        self._stored.close()
        super().close()


def decompressing(stored: BinaryIO, codec: Codec, file: str) -> BinaryIO:
    """The content of `stored`, all members of it. A cut or damaged stream is a `DataError`."""
    if codec == "none":
        return stored
    return io.BufferedReader(_Decompressed(stored, codec, file), 64 << 10)


class Compressor:
    """Compresses into `write`. The bytes do not depend on how the input was cut into writes."""

    def __init__(self, write: Callable[[Any], Any], codec: Codec, level: int | None) -> None:
        self._write = write
        self._codec, self._level = codec, level
        self._encoder = _encoder(codec, level)
        self._held = bytearray()
        self._has_content = self._has_frame = False

    def write(self, data: Any) -> None:
        if self._encoder is None:
            self._write(data)
            return
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        self._has_content |= bool(view)
        if self._held:
            room = _BLOCK_BYTES - len(self._held)
            self._held += view[:room]
            view = view[room:]
            if len(self._held) < _BLOCK_BYTES:
                return
            self._write(self._encoder.compress(self._held))
        whole = len(view) - len(view) % _BLOCK_BYTES
        for start in range(0, whole, _BLOCK_BYTES):
            self._write(self._encoder.compress(view[start : start + _BLOCK_BYTES]))
        self._held = bytearray(view[whole:])

    def end_block(self) -> None:
        """What follows can be read without what came before, by `block_content`."""
        if self._codec in ("gzip", "zlib"):
            # TensorFlow reads only the first of several zlib streams.
            self._write(
                self._encoder.compress(self._held) + self._encoder.flush(isal_zlib.Z_FULL_FLUSH)
            )
        elif self._has_content:
            self.finish()
            self._encoder, self._has_frame = _encoder(self._codec, self._level), True
        self._held, self._has_content = bytearray(), False

    def finish(self) -> None:
        if self._encoder is not None and (self._has_content or not self._has_frame):
            self._write(self._encoder.compress(self._held) + self._encoder.flush())


def block_content(stored: bytes, codec: Codec, is_first: bool) -> bytes:
    """What one block of a `Compressor` holds. Its checksum must have been checked."""
    if codec in ("gzip", "zlib"):
        window = (31 if codec == "gzip" else 15) if is_first else -15
        return isal_zlib.decompressobj(window).decompress(stored)
    return decompressing(io.BytesIO(stored), codec, "").read()


class _IsalEncoder:
    """ISA-L's deflate, with output that depends on the input alone.

    Where it has no history, its main loop hashes the stream's address in place of the third
    position, which changes about one block in a few thousand. A flushed input of 4 to 16 bytes
    goes through other code, and leaves a history.
    """

    _OPENING_BYTES = 8

    def __init__(self, window: int) -> None:
        self._stream = isal_zlib.compressobj(1, wbits=window)
        self._has_history = False

    def compress(self, data: Any) -> bytes:
        if self._has_history or len(data) <= self._OPENING_BYTES:
            return self._stream.compress(data)
        self._has_history = True
        with memoryview(data) as view:
            opening = self._stream.compress(view[: self._OPENING_BYTES])
            opening += self._stream.flush(isal_zlib.Z_SYNC_FLUSH)
            return opening + self._stream.compress(view[self._OPENING_BYTES :])

    def flush(self, mode: int = isal_zlib.Z_FINISH) -> bytes:
        self._has_history = False
        return self._stream.flush(mode)


def _encoder(codec: Codec, level: int | None) -> Any:
    if codec == "none":
        return None
    if codec == "bzip2":
        return bz2.BZ2Compressor(level or 9)
    if codec == "xz":
        return lzma.LZMACompressor(preset=level or 6)
    if codec == "zstd":
        import zstandard

        return zstandard.ZstdCompressor(level or 3, write_checksum=True).compressobj()
    window = 31 if codec == "gzip" else 15
    if (level or 1) == 1:
        return _IsalEncoder(window)
    from zlib_ng import zlib_ng

    return zlib_ng.compressobj(level or 1, wbits=window)
