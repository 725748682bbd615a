"""From staged files to the manifest that publishes them."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from recordmill.contracts import Receipt
from recordmill.io_connectors.datasets.features import agreed
from recordmill.io_connectors.datasets.manifest import Manifest, Shard, Write, with_checksum
from recordmill.io_connectors.datasets.staged import StagedFile

DATA, INDEX = "data", "index"


@dataclass(frozen=True, kw_only=True)
class FileReceipt(Receipt):
    files: Mapping[str, StagedFile]
    """By role: `DATA`, perhaps `INDEX`, and any other by the suffix that it gets."""

    @property
    def checksum(self) -> str:
        """For the files' names, which must change when any content does. An index only follows."""
        sums = (int(file.checksum, 16) for role, file in self.files.items() if role != INDEX)
        return f"{functools.reduce(operator.xor, sums):08x}"


@dataclass(frozen=True, kw_only=True)
class PartitionedReceipt(Receipt):
    parts: Sequence[tuple[str, FileReceipt]]
    """What the shard has for each partition's folder."""


def parts_of(receipts: Sequence[FileReceipt | PartitionedReceipt]) -> list[tuple[str, FileReceipt]]:
    """Each staged shard with its partition, which is empty where there are none."""
    return [
        part
        for receipt in receipts
        for part in (receipt.parts if isinstance(receipt, PartitionedReceipt) else [("", receipt)])
    ]


def with_files(
    manifest: Manifest,
    parts: Sequence[tuple[str, FileReceipt]],
    attachments: Sequence[tuple[str, StagedFile]],
    suffix: str,
    addition: int,
) -> tuple[Manifest, dict[str, str]]:
    """The manifest with these files added, and by its final name where each is staged."""
    shards, staged = list(manifest.shards), {}
    numbers = Counter(shard.partition for shard in shards)
    totals = numbers + Counter(folder for folder, _ in parts)
    for folder, receipt in parts:
        prefix = f"{folder}/" if folder else ""
        stem = f"part-{numbers[folder]:05}-of-{totals[folder]:05}-{receipt.checksum}"
        numbers[folder] += 1
        usual = {DATA: prefix + stem + suffix, INDEX: f"_index/{prefix}{stem}.index"}
        stored = {}
        for role, file in receipt.files.items():
            stored[role] = file.stored_as(usual.get(role, f"{prefix}{stem}.{role}"))
            staged[stored[role].path] = file.path
        data, index = dataclasses.asdict(stored.pop(DATA)), stored.pop(INDEX, None)
        shards.append(
            Shard(**data, rows=receipt.rows, index=index, companions=stored, addition=addition)
        )
    extras = {stored.path: stored for stored in manifest.attachments}
    for name, file in attachments:
        final = with_checksum(name, file.checksum)
        staged[final], extras[final] = file.path, file.stored_as(final)
    earlier = (write for write in manifest.writes if manifest.is_incremental(write))
    filled = {folder for folder, _ in parts}.union(*(write.partitions for write in earlier))
    write = Write(
        fingerprint=manifest.fingerprint,
        partitions=sorted(filled),
        attachments=[*extras],
        provenance=manifest.provenance,
    )
    mended = [write for write in manifest.writes if not manifest.is_incremental(write)]
    return dataclasses.replace(
        manifest,
        rows=sum(shard.rows for shard in shards),
        shards=sorted(shards, key=lambda shard: shard.partition),
        attachments=list(extras.values()),
        writes=[*mended, write] if manifest.partition_by else [],
        provenance=None if manifest.partition_by else manifest.provenance,
    ), staged


def left_by(new: Manifest, old: Manifest, removed: Collection[str]) -> Manifest:
    """What stays of a partitioned dataset when a job's partitions replace their namesakes."""
    replaced = {shard.partition for shard in new.shards}.union(removed)
    return old.holding([shard for shard in old.shards if shard.partition not in replaced])


def still_incremental(new: Manifest, old: Manifest, is_alike: bool) -> Manifest:
    """`new` has rows of `old`, and so must remember which files those were taken from."""
    return dataclasses.replace(
        new,
        recipe=old.recipe if is_alike else None,
        inputs=old.inputs,
        increment=old.increment,
    )


def together(new: Manifest, left: Manifest) -> Manifest:
    attachments = {stored.path: stored for stored in [*left.attachments, *new.attachments]}
    return dataclasses.replace(
        new,
        rows=left.rows + new.rows,
        shards=sorted([*left.shards, *new.shards], key=lambda shard: shard.partition),
        attachments=list(attachments.values()),
        writes=sorted([*left.writes, *new.writes], key=lambda write: write.partitions[-1:]),
        features=agreed(one.features for one in (new, left) if one.shards) or new.features,
    )
