"""Checking stored files against the checksums in their manifest."""

from __future__ import annotations

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.manifest import Manifest, StoredFile
from recordmill.io_connectors.datasets.staged import ChecksummedStream, Nowhere


def checksum_of(file: str | bytes) -> tuple[int, str]:
    """The size and CRC-32C of a path's file or of some content, as a manifest has them."""
    stream = ChecksummedStream(Nowhere())
    if isinstance(file, bytes):
        stream.write(file)
    else:
        storage.copy_into(file, stream)
    return stream.size, f"{stream.checksum:08x}"


def verify_files(folder: str, manifest: Manifest) -> None:
    for stored in manifest.files:
        verify_file(folder, stored)


def verify_file(folder: str, stored: StoredFile) -> None:
    path = f"{folder}/{stored.path}"
    if not storage.exists(path):
        reason = "the manifest lists this file, but it is missing."
        raise DataError(reason, file=storage.display(path))
    size, checksum = checksum_of(path)
    if (size, checksum) != (stored.bytes, stored.crc32c):
        raise DataError(
            f"the file has {size:,} bytes with checksum {checksum}, but the "
            f"manifest lists {stored.bytes:,} with {stored.crc32c}. "
            "Restore it, or run the job again with --overwrite.",
            file=storage.display(path),
        )
