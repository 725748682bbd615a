"""Checking stored data against its checksums and counts."""

from __future__ import annotations

from recordmill.contracts import Source
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.datasets.manifest import SUCCESS, Manifest, read_manifest
from recordmill.io_connectors.datasets.staged import ChecksummedStream, Nowhere
from recordmill.io_connectors.in_process import read_all, settle


def verify_checksums(folder: str) -> Manifest | None:
    """Checks every file that the folder's manifest lists, and returns that if there is one."""
    manifest = read_manifest(folder)
    for stored in manifest.files if manifest else ():
        path, stream = f"{folder}/{stored.path}", ChecksummedStream(Nowhere())
        if not storage.exists(path):
            raise DataError(
                "the manifest lists this file, but it is missing.", file=storage.display(path)
            )
        storage.copy_into(path, stream)
        if (stream.size, f"{stream.checksum:08x}") != (stored.bytes, stored.crc32c):
            raise DataError(
                f"the file has {stream.size:,} bytes with checksum {stream.checksum:08x}, but the "
                f"manifest lists {stored.bytes:,} with {stored.crc32c}. "
                "Restore it, or run the job again with --overwrite.",
                file=storage.display(path),
            )
    return manifest


def verify(path: str, source: Source) -> int:
    """Reads everything, which checks each record and each shard's count. Returns the row count."""
    # Reading comes first: a reader can say where the damage is, and a file's checksum cannot.
    rows = sum(batch.num_rows for batch in read_all(source, settle(source)))
    manifest = verify_checksums(path) if isinstance(source, FileSource) else None
    if manifest and manifest.rows != rows:
        reason = f"the manifest promises {manifest.rows:,} rows, but the shards hold {rows:,}."
        raise DataError(reason, file=storage.display(path))
    if manifest and not storage.exists(f"{path}/{SUCCESS}"):
        reason = f"the shards are whole, but {SUCCESS} is missing. Run the job again to finish it."
        raise DataError(reason, file=storage.display(path))
    return rows
