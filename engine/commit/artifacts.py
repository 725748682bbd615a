"""Files that a job publishes at paths of the user's, beside its outputs: fitted files.

A dataset's manifest has the checksum of each. Where no dataset keeps the file, as when the outputs
are tables, a hidden note beside it does.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from recordmill.engine.commit.effects import Artifact
from recordmill.engine.commit.pending_write import PendingWrite
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.errors import ConfigError, DataError, OutputConflictError, StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.checksums import checksum_of
from recordmill.sink_protocols import KeepsManifest

_NOTE_VERSION = 1


def refuse_foreign_files(artifacts: Mapping[str, Artifact]) -> None:
    for path, artifact in artifacts.items():
        facts = storage.info(path)
        if facts and facts["type"] != "file":
            raise OutputConflictError(f"{storage.display(path)} is a folder. Give a file's path.")
        try:
            if facts and facts["size"]:
                artifact.recognise(path)
        except (ConfigError, DataError):
            raise OutputConflictError(
                f"{storage.display(path)} is not a file that this step wrote. "
                "Choose another `path`, or use --overwrite."
            ) from None


@contextlib.contextmanager
def staging_artifacts(
    staging_area: StagingArea, artifacts: Mapping[str, Artifact], writes: Sequence[PendingWrite]
) -> Iterator[Callable[[], None]]:
    """Stages each file beside its path, and gives the call that puts them in place."""
    keeping = (write for write in writes if isinstance(write.sink, KeepsManifest))
    kept = {file for write in keeping for file in write.attachments.values()}
    staged = {path: _beside(path, f"{staging_area.run_id}.tmp") for path in artifacts}

    def put_in_place() -> None:
        for path, artifact in artifacts.items():
            storage.move(staged[path], path)
            if artifact.file not in kept:
                note = json.dumps(_note(path, writes[0].ticket.run.fingerprint))
                storage.write_bytes(_beside(path, "recordmill"), note.encode(), durable=True)
            storage.flush_way_to(storage.parent_of(path))

    try:
        for path, artifact in artifacts.items():
            storage.make_folder(storage.parent_of(path))
            storage.copy(staging_area.file(artifact.file), staged[path], durable=True)
        yield put_in_place
    finally:
        for temporary in staged.values():
            with contextlib.suppress(StorageError):
                storage.remove(temporary)


def is_as_published(path: str, checksums: Sequence[tuple[int, str]], fingerprint: str) -> bool:
    """`checksums` are those of the copies in datasets, and `fingerprint` the first output's."""
    if not storage.exists(path):
        return False
    if checksums:
        return checksum_of(path) in checksums
    noted = storage.read_if_present(_beside(path, "recordmill"))
    return noted == json.dumps(_note(path, fingerprint)).encode()


def _note(path: str, fingerprint: str) -> dict[str, Any]:
    size, crc32c = checksum_of(path)
    return {
        "format_version": _NOTE_VERSION,
        "fingerprint": fingerprint,
        "bytes": size,
        "crc32c": crc32c,
    }


def _beside(path: str, ending: str) -> str:
    return f"{storage.parent_of(path)}/.{storage.name_of(path)}.{ending}"
