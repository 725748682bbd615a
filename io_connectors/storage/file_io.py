"""`FileIO` and `CompressionType`: the storage layer for users' own files, local or remote."""

from __future__ import annotations

import contextlib
import enum
import glob
import io
import os
from collections.abc import Iterator
from typing import Any, Self

from recordmill.errors import ConfigError, DataError, StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.storage import compression as codecs
from recordmill.io_connectors.storage.listing import matching_paths
from recordmill.options import absolute

Path = str | os.PathLike[str]
_MODES = ("r", "w", "a", "r+", "w+", "a+")


class CompressionType(enum.StrEnum):
    """TensorFlow's names for the codecs. Every `compression` option accepts these."""

    NONE = ""
    ZLIB = "ZLIB"
    GZIP = "GZIP"
    BZIP2 = "BZIP2"
    ZSTD = "ZSTD"


class FileIO:
    """A file that opens on first use. The modes mean what they do in Python's `open`.

    Reads give text (UTF-8), or bytes if the mode has a `b`. Sizes and positions count bytes.
    `seek` and `tell` concern reading; in `a` and `a+`, writes always go to the end.
    """

    def __init__(self, path: Path, mode: str = "r", read_buffer_size: int = 512 << 10) -> None:
        self.path = absolute(path)
        self.mode = mode
        self._access = mode.replace("b", "")
        self._buffer_size = max(read_buffer_size, 2)
        self._stream: Any = None
        if self._access not in _MODES:
            raise ConfigError(
                f"should be one of {', '.join(_MODES)}, with b for bytes.", key="mode"
            )
        if "a" in mode and self.path.startswith(("gs://", "gcs://")):
            reason = "Google Cloud Storage cannot append, and would replace the file."
            raise ConfigError(reason, key="mode")

    @contextlib.contextmanager
    def _using(self, action: str) -> Iterator[Any]:
        if "+" not in self._access and (self._access == "r") != (action == "read"):
            raise PermissionError(f"{storage.display(self.path)} is open in mode '{self.mode}'")
        with storage.reporting(action, self.path):
            self._stream = self._stream or self._open()
            yield self._stream

    def _open(self) -> Any:
        if not storage.is_local(self.path):
            blocks = {"block_size": self._buffer_size} if self._access == "r" else {}
            return storage.filesystem(self.path).open(self.path, f"{self._access}b", **blocks)
        stream = open(self.path, f"{self._access}b", self._buffer_size)  # noqa: SIM115
        if self._access == "a+":
            stream.seek(0)
        return stream

    def _as_asked(self, data: bytes) -> Any:
        return data if "b" in self.mode else _decoded(data, self.path)

    def read(self, size: int = -1) -> Any:
        with self._using("read") as stream:
            return self._as_asked(stream.read(size))

    def readline(self) -> Any:
        """The next line with its line feed. Empty at the end of the file."""
        with self._using("read") as stream:
            return self._as_asked(stream.readline())

    def readlines(self) -> list[Any]:
        return list(self)

    def __iter__(self) -> Iterator[Any]:
        while line := self.readline():
            yield line

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._using("read") as stream:
            return int(stream.seek(offset, whence))

    def tell(self) -> int:
        return self.seek(0, io.SEEK_CUR)

    def write(self, data: str | bytes) -> None:
        with self._using("write") as stream:
            reading_at = stream.tell() if self._access == "a+" else None
            stream.write(_encoded(data))
            if reading_at is not None:
                stream.seek(reading_at)

    def size(self) -> int:
        self.flush()
        return int(self.stat(self.path)["size"])

    def flush(self) -> None:
        if self._stream is not None:
            with storage.reporting("write", self.path):
                self._stream.flush()

    def close(self) -> None:
        with storage.reporting("write", self.path):
            # A file opened for writing exists afterwards, even if nothing was written.
            if self._stream is None and self._access[0] != "r":
                self._stream = self._open()
            if self._stream is not None:
                self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def exists(path: Path) -> bool:
        return storage.exists(absolute(path))

    @staticmethod
    def is_directory(path: Path) -> bool:
        return storage.is_folder(absolute(path))

    @staticmethod
    def stat(path: Path) -> dict[str, Any]:
        """fsspec's facts about the path: `size`, `type` and whatever else the storage knows."""
        if (facts := storage.info(absolute(path))) is None:
            raise StorageError(f"{storage.display(absolute(path))} does not exist")
        return facts

    @staticmethod
    def modified_time(path: Path) -> float:
        """In seconds since the epoch."""
        path = absolute(path)
        with storage.reporting("look at", path):
            return float(storage.filesystem(path).modified(path).timestamp())

    @staticmethod
    def make_directories(path: Path) -> None:
        storage.make_folder(absolute(path))

    @staticmethod
    def list_directory(path: Path) -> list[str]:
        FileIO.stat(path)
        return sorted(storage.children(absolute(path)))

    @staticmethod
    def walk(path: Path) -> Iterator[tuple[str, list[str], list[str]]]:
        """Each folder with its folders and files, parents first."""
        folder = absolute(path)
        entries = storage.children(folder)
        folders = sorted(name for name, facts in entries.items() if facts["type"] == "directory")
        yield folder, folders, sorted(entries.keys() - set(folders))
        for name in folders:
            yield from FileIO.walk(f"{folder}/{name}")

    @staticmethod
    def glob(pattern: Path) -> list[str]:
        """The matching files and folders, sorted. Hidden and side files match only if spelt out."""
        pattern = absolute(pattern)
        if not glob.has_magic(pattern):
            return [pattern] if storage.exists(pattern) else []
        return list(matching_paths(pattern)[1])

    @staticmethod
    def delete(path: Path, *, recursive: bool = False) -> None:
        FileIO.stat(path)
        tree = recursive and FileIO.is_directory(path)
        (storage.remove_tree if tree else storage.remove)(absolute(path))

    @staticmethod
    def copy(source: Path, target: Path, *, overwrite: bool = False) -> None:
        storage.copy(absolute(source), _free(target, overwrite))

    @staticmethod
    def rename(source: Path, target: Path, *, overwrite: bool = False) -> None:
        source, target = absolute(source), _free(target, overwrite)
        if storage.is_local(source) and storage.is_local(target):
            storage.move(source, target)
        elif source != target:
            FileIO.copy(source, target, overwrite=True)
            storage.remove(source)

    @staticmethod
    def read_bytes(path: Path, compression: CompressionType | str = "") -> bytes:
        path = absolute(path)
        with (
            storage.reporting("read", path),
            codecs.decompressing(
                storage.open_read(path), codecs.codec_named(compression, "compression"), path
            ) as stream,
        ):
            return stream.read()

    @staticmethod
    def read_text(path: Path, compression: CompressionType | str = "") -> str:
        return _decoded(FileIO.read_bytes(path, compression), absolute(path))

    @staticmethod
    def write_atomic(
        path: Path,
        content: str | bytes,
        compression: CompressionType | str = "",
        *,
        overwrite: bool = True,
    ) -> None:
        """Writes a file that appears whole or not at all."""
        with storage.create(_free(path, overwrite)) as writer:
            compressor = codecs.Compressor(
                writer.write, codecs.codec_named(compression, "compression"), None
            )
            compressor.write(_encoded(content))
            compressor.finish()


def _free(path: Path, overwrite: bool) -> str:
    if not overwrite and FileIO.exists(path):
        raise StorageError(f"{storage.display(absolute(path))} exists. Pass overwrite=True.")
    return absolute(path)


def _encoded(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _decoded(data: bytes, path: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        reason = "this is not UTF-8, or the read ended inside a character. Read it as bytes."
        raise DataError(reason, file=storage.display(path)) from None
