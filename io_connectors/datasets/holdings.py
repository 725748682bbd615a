"""A dataset's manifest, as the commits that its rows come from."""

from __future__ import annotations

from collections import defaultdict

from recordmill.contracts import Holding
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.dependencies import real_names
from recordmill.io_connectors.datasets.manifest import Manifest


def holdings_of(folder: str, manifest: Manifest | None) -> list[Holding]:
    if manifest is None:
        return []
    (root,) = real_names([storage.display(folder)])
    files = defaultdict[str, dict[str, int]](dict)
    for shard in manifest.shards:
        files[shard.partition][f"{root}/{shard.path}"] = shard.rows
    if not manifest.partition_by:
        whole = Holding(
            fingerprint=manifest.fingerprint,
            provenance=manifest.provenance,
            files={"": files[""]},
            taken=manifest.inputs,
            rewrites=manifest.provenance.rewrites if manifest.provenance else frozenset(),
            is_latest=True,
        )
        return [whole]
    return [
        Holding(
            fingerprint=write.fingerprint,
            provenance=write.provenance,
            files={name: files[name] for name in write.partitions},
            taken=manifest.inputs if manifest.is_incremental(write) else {},
            rewrites=write.provenance.rewrites if write.provenance else frozenset(),
            is_latest=write.fingerprint == manifest.fingerprint,
        )
        for write in manifest.writes
    ]
