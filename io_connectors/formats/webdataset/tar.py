"""Members of a tar file, made for a whole column at once. They have no owner and no date."""

from __future__ import annotations

import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import joined_bytes

END = bytes(2 * tarfile.BLOCKSIZE)
_NAME_BYTES = 100
_SIZE, _CHECKSUM, _TYPE = slice(124, 135), slice(148, 156), 156
_BYTES = pa.large_binary()


def joined(*parts: pa.Array | bytes, nulls: str = "emit_null") -> pa.Array:
    operands = (
        pa.scalar(part, _BYTES) if isinstance(part, bytes) else part for part in (*parts, b"")
    )
    return pc.binary_join_element_wise(*operands, null_handling=nulls)


def members(names: pa.Array, contents: pa.Array) -> pa.Array:
    """Null where the content is."""
    member = _member(pc.binary_slice(names, 0, _NAME_BYTES), contents, tarfile.REGTYPE)
    if not pc.any(is_long := pc.greater(pc.binary_length(names), _NAME_BYTES)).as_py():
        return member
    placeholder = pa.repeat(pa.scalar(b"././@LongLink", _BYTES), len(names))
    name = _member(placeholder, joined(names, b"\0"), tarfile.GNUTYPE_LONGNAME)
    return pc.if_else(is_long, joined(name, member), member)


def _member(names: pa.Array, contents: pa.Array, kind: bytes) -> pa.Array:
    blank = tarfile.TarInfo()
    blank.mode = 0o444
    headers = np.tile(np.frombuffer(blank.tobuf(tarfile.GNU_FORMAT), np.uint8), (len(names), 1))
    padded = joined(names, _zeros(_NAME_BYTES - pc.binary_length(names).to_numpy()))
    headers[:, :_NAME_BYTES] = np.frombuffer(joined_bytes(padded), np.uint8).reshape(
        -1, _NAME_BYTES
    )
    sizes = pc.binary_length(contents).fill_null(0).to_numpy()
    headers[:, _SIZE] = _octal(sizes, 11)
    headers[:, _TYPE], headers[:, _CHECKSUM] = ord(kind), ord(" ")
    checksums = _octal(headers.sum(axis=1, dtype=np.int64), 6)
    headers[:, _CHECKSUM][:, :6], headers[:, _CHECKSUM][:, 6] = checksums, 0
    fixed = pa.Array.from_buffers(
        pa.binary(tarfile.BLOCKSIZE), len(names), [None, pa.py_buffer(headers)]
    )
    return joined(fixed.cast(_BYTES), contents, _zeros(-sizes % tarfile.BLOCKSIZE))


def _zeros(counts: NDArray[np.int64]) -> pa.Array:
    return pc.binary_repeat(pa.scalar(b"\0", _BYTES), counts)


def _octal(numbers: NDArray[np.int64], digits: int) -> NDArray[np.int64]:
    return ord("0") + ((numbers[:, None] >> np.arange(3 * digits - 3, -1, -3)) & 7)
