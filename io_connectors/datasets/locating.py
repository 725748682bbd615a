"""Finding the manifest that covers a folder: its own, or that of the dataset it is a part of."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.hive import is_partition_folder
from recordmill.io_connectors.datasets.manifest import Manifest, Shard, StoredFile, read_manifest


class Located(NamedTuple):
    root: str
    """The folder that the manifest's paths start from."""
    manifest: Manifest
    """For a part of a partitioned dataset, narrowed to that part."""

    def read(self, stored: StoredFile) -> bytes:
        return storage.read_bytes(f"{self.root}/{stored.path}")


class Locator:
    """Reads each manifest once, however many of its partitions are asked for."""

    def __init__(self) -> None:
        self._manifests: dict[str, Manifest | None] = {}
        self._shards: dict[str, dict[str, list[Shard]]] = {}

    def find(self, folder: str) -> Located | None:
        if manifest := self._manifest(folder):
            return Located(folder, manifest)
        if (root := self.partitioned_above(folder)) is None:
            return None
        manifest = self._manifest(root)
        assert manifest is not None
        shards = self._by_folder(root, manifest).get(folder[len(root) + 1 :])
        return Located(root, manifest.holding(shards)) if shards else None

    def partitioned_above(self, folder: str) -> str | None:
        """The partitioned dataset in which the folder is, or would be, a partition."""
        while is_partition_folder(storage.name_of(folder)):
            folder = storage.parent_of(folder)
            if manifest := self._manifest(folder):
                return folder if manifest.partition_by else None
        return None

    def _manifest(self, folder: str) -> Manifest | None:
        if folder not in self._manifests:
            self._manifests[folder] = read_manifest(folder)
        return self._manifests[folder]

    def _by_folder(self, root: str, manifest: Manifest) -> dict[str, list[Shard]]:
        if root not in self._shards:
            by_folder = self._shards[root] = defaultdict[str, list[Shard]](list)
            for shard in manifest.shards:
                folder = shard.path
                while folder := folder.rpartition("/")[0]:
                    by_folder[folder].append(shard)
        return self._shards[root]


def locate(folder: str) -> Located | None:
    return Locator().find(folder)


def being_written(folder: str) -> DataError:
    return DataError(
        "a run is writing this dataset, or died before it was published. Run that job again.",
        file=storage.display(folder),
    )
