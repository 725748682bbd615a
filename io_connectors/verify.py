"""Checking stored data against its checksums and counts."""

from __future__ import annotations

from recordmill.contracts import Source
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import hub_card
from recordmill.io_connectors.datasets.checksums import verify_files
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.datasets.locating import locate
from recordmill.io_connectors.datasets.manifest import SUCCESS
from recordmill.io_connectors.in_process import read_all, settle


def verify(path: str, source: Source) -> int:
    """Reads everything, which checks each record and each shard's count. Returns the row count."""
    # Reading comes first: a reader can say where the damage is, and a file's checksum cannot.
    rows = sum(batch.num_rows for batch in read_all(source, settle(source)))
    dataset = locate(path) if isinstance(source, FileSource) else None
    if dataset is None:
        return rows
    verify_files(*dataset)
    if dataset.manifest.rows != rows:
        reason = (
            f"the manifest promises {dataset.manifest.rows:,} rows, but the shards hold {rows:,}."
        )
        raise DataError(reason, file=storage.display(path))
    if not (dataset.manifest.trial or storage.exists(f"{dataset.root}/{SUCCESS}")):
        reason = f"the shards are whole, but {SUCCESS} is missing. Run the job again to finish it."
        raise DataError(reason, file=storage.display(path))
    if dataset.root == path:
        hub_card.require_current(*dataset)
    return rows
