"""The tensors of a checkpoint, one at a time, with checksums verified."""

from __future__ import annotations

import codecs
import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any, Self

from google.protobuf.message import DecodeError

from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.tf_messages import DTYPES, Message
from recordmill.io_connectors.formats.checkpoint.index import piece_key, read_table
from recordmill.io_connectors.formats.checkpoint.pieces import Piece, join
from recordmill.options import absolute


def _find_prefix(path: str) -> str:
    for prefix in (path.removesuffix(".index"), f"{path}/variables/variables"):
        if storage.exists(f"{prefix}.index"):
            return prefix
    entries = storage.children(path)
    if "checkpoint" in entries:
        state = storage.read_bytes(f"{path}/checkpoint")
        if latest := re.search(rb'^model_checkpoint_path: *"(.*)"', state, re.MULTILINE):
            name = _unescaped(latest[1], f"{path}/checkpoint")
            return name if name.startswith("/") or "://" in name else f"{path}/{name}"
    indexes = [name for name in entries if name.endswith(".index")]
    if len(indexes) != 1:
        reason = f"found {len(indexes)} checkpoints here. Give the prefix of one."
        raise DataError(reason, file=storage.display(path))
    return f"{path}/{indexes[0].removesuffix('.index')}"


def _unescaped(name: bytes, file: str) -> str:
    with contextlib.suppress(UnicodeError):
        text = codecs.decode(name, "unicode_escape").encode("latin-1").decode()
        if "\0" not in text:
            return text
    reason = "its model_checkpoint_path is damaged. Give the prefix of a checkpoint."
    raise DataError(reason, file=storage.display(file))


def _shape(entry: Message) -> tuple[int, ...]:
    shape = tuple(dimension.field(1) for dimension in Message(entry.field(2, b"")).children(2))
    if not all(isinstance(size, int) for size in shape):
        raise ValueError("a shape holds things other than numbers")
    return shape


class CheckpointReader:
    """Opens a prefix, an `.index` file, a folder of checkpoints or a SavedModel."""

    def __init__(self, path: Any) -> None:
        self.prefix = _find_prefix(absolute(str(path)))
        self._closed = False
        with self._reporting("the index"):
            self._table = read_table(storage.read_bytes(f"{self.prefix}.index"))
            header = self._table.pop(b"")
            if header.field(2):
                raise ValueError("it is big-endian")
            if Message(header.field(3, b"")).field(2) > 1:
                raise ValueError("its format is newer than version 1")
            self._shards = header.field(1)
            named = {key.decode(): entry for key, entry in self._table.items() if key[0]}
            self._shapes = {name: _shape(entry) for name, entry in named.items()}
            self._dtypes = {name: DTYPES.get(e.field(1), "unknown") for name, e in named.items()}

    @property
    def variable_shapes(self) -> dict[str, tuple[int, ...]]:
        self._check_open()
        return dict(self._shapes)

    @property
    def variable_dtypes(self) -> dict[str, str]:
        self._check_open()
        return dict(self._dtypes)

    def has_tensor(self, name: str) -> bool:
        self._check_open()
        return name in self._shapes

    def get_tensor(self, name: str) -> Any:
        """The tensor as a NumPy array. Strings are `bytes` objects."""
        rows = math.prod(self._shapes.get(name, ())[:1])
        return self.get_rows(name, 0, rows).reshape(self._shapes[name])

    def get_rows(self, name: str, start: int, stop: int) -> Any:
        """A range of the first axis. Only the range with a piece's first row verifies the piece."""
        pieces = self.pieces(name)
        rows, *rest = self._shapes[name] or (1,)
        if not 0 <= start <= stop <= rows:
            raise ConfigError(f"tensor '{name}' has no rows {start:,} to {stop:,}")
        if self._dtypes[name] in ("variant", "resource", "unknown"):
            raise ConfigError(f"a tensor of type {self._dtypes[name]} has no NumPy form")
        with self._reporting(f"tensor '{name}'"):
            return join(pieces, start, (stop - start, *rest))

    def pieces(self, name: str) -> list[Piece]:
        """Where the tensor is stored: in one piece, unless it is partitioned."""
        if not self.has_tensor(name):
            raise ConfigError(f"no tensor '{name}'. {suggestion(name, self._shapes)}")
        with self._reporting(f"tensor '{name}'"):
            return list(self._pieces(name))

    def _stored_size(self, name: str) -> int:
        """Raises unless the files hold as many values as the index claims."""
        pieces = self.pieces(name)
        with self._reporting(f"tensor '{name}'"):
            storage.in_parallel(Piece.check_size, pieces, self.prefix)
            if sum(math.prod(piece.shape) for piece in pieces) < math.prod(self._shapes[name]):
                raise ValueError("its pieces leave a gap")
        return sum(piece.size for piece in pieces)

    def close(self) -> None:
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ConfigError("the checkpoint reader is closed")

    @contextlib.contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, EOFError, LookupError, TypeError, OverflowError, DecodeError) as damage:
            reason = f"{what} cannot be read: {damage}. Restore it, or save it again."
            raise DataError(reason, file=storage.display(self.prefix)) from damage

    def _pieces(self, name: str) -> Iterator[Piece]:
        entry, shape = self._table[name.encode()], self._shapes[name]
        if not entry.all(7):
            yield self._piece(entry, (0,) * len(shape))
        for part in entry.children(7):
            extents = [(extent.field(1), extent.field(2, -1)) for extent in part.children(1)]
            if (stored := self._table.get(piece_key(name.encode(), extents))) is None:
                raise ValueError(f"its piece {extents} is missing")
            if stored.field(1) != entry.field(1):
                raise ValueError(f"its piece {extents} has another type")
            yield self._piece(stored, tuple(at for at, _ in extents))

    def _piece(self, entry: Message, corner: tuple[int, ...]) -> Piece:
        return Piece(
            path=f"{self.prefix}.data-{entry.field(3):05}-of-{self._shards:05}",
            offset=entry.field(4),
            size=entry.field(5),
            checksum=entry.field(6),
            kind=DTYPES.get(entry.field(1), "unknown"),
            corner=corner or (0,),
            shape=_shape(entry) or (1,),
        )
