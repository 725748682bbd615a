"""What a dataset that is rewritten in place keeps beside its rows, such as fitted files."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence

from recordmill.io_connectors.datasets.manifest import Manifest, StoredFile

_REJECTS, _SERVING = "_rejects/", "_serving/"


def with_inherited(new: Manifest, old: Manifest, changed: Collection[str]) -> Manifest:
    """`new`, with the attachments of the rows that it was made from."""
    # Served steps that give other values than the dataset has would skew the model's input.
    serves = keeps_columns(new, old, changed) and not _has_serving(new.attachments)
    dropped = (_REJECTS,) if serves else (_REJECTS, _SERVING)
    kept = {file.path: file for file in old.attachments if not file.path.startswith(dropped)}
    added = [file.path for file in new.attachments]

    def joined(paths: Sequence[str]) -> list[str]:
        inherited = [path for path in paths if path in kept and path not in added]
        # Of two files of one name, served steps take the later.
        return [*added, *inherited] if serves else [*inherited, *added]

    latest = old.writes[-1].attachments if old.writes else [*kept]
    by_partition = {name: write.attachments for write in old.writes for name in write.partitions}
    groups = defaultdict[tuple[str, ...], list[str]](list)
    for name in new.writes[0].partitions if new.writes else ():
        groups[tuple(joined(by_partition.get(name, latest)))].append(name)
    writes = [
        dataclasses.replace(new.writes[0], partitions=names, attachments=list(paths))
        for paths, names in groups.items()
    ]
    files = kept | {file.path: file for file in new.attachments}
    paths = [path for group in groups for path in group] if writes else joined(latest)
    attachments = [files[path] for path in dict.fromkeys(paths)]
    return dataclasses.replace(new, attachments=attachments, writes=writes or new.writes)


def keeps_columns(new: Manifest, old: Manifest, changed: Collection[str]) -> bool:
    before, now = old.schema | old.partition_by, new.schema | new.partition_by
    return before.items() <= now.items() and before.keys().isdisjoint(changed)


def loses_serving(new: Manifest, old: Manifest) -> bool:
    return _has_serving(old.attachments) and not _has_serving(new.attachments)


def _has_serving(attachments: Sequence[StoredFile]) -> bool:
    return any(file.path.startswith(_SERVING) for file in attachments)
