"""`_manifest.json`: what a written dataset holds."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pydantic

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.provenance import Provenance
from recordmill.schema import parse_type, present_name

# A manifest has the lowest version that can hold it, so that older releases read all they can.
FORMAT_VERSION = 3
MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"


@dataclass(frozen=True, kw_only=True)
class StoredFile:
    path: str
    """Relative to the dataset's folder."""
    bytes: int
    crc32c: str


@dataclass(frozen=True, kw_only=True)
class Shard(StoredFile):
    rows: int
    index: StoredFile | None = None
    """The shard's offset index, if it has one."""
    companions: dict[str, StoredFile] = field(default_factory=dict)
    """By role, the other files that make up the shard. Since version 2."""
    addition: int = 0
    """In an incremental dataset: how many of the `inputs` had been taken before its run."""

    @property
    def partition(self) -> str:
        """Its folder in a partitioned dataset."""
        return self.path.rpartition("/")[0]


@dataclass(frozen=True, kw_only=True)
class Write:
    """What one job has put into a partitioned dataset."""

    fingerprint: str
    partitions: list[str]
    """The folders that no later job has replaced."""
    whole: bool = True
    """Whether those are all that it wrote."""
    attachments: list[str]
    provenance: Provenance | None = None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: str
    compression: str
    options: dict[str, Any] = field(default_factory=dict)
    """What the format's reader must know to read the shards back."""
    schema: dict[str, str]
    rows: int
    fingerprint: str
    shards: list[Shard]
    attachments: list[StoredFile] = field(default_factory=list)
    """Rejected rows and fitted files."""
    recipe: str | None = None
    """In an incremental dataset, the fingerprint of the config alone."""
    inputs: dict[str, str] = field(default_factory=dict)
    """In an incremental dataset, the version of each input file that it has taken."""
    partition_by: dict[str, str] = field(default_factory=dict)
    """The columns that are in folder names, and not in `schema`. Since version 3."""
    writes: list[Write] = field(default_factory=list)
    """With `partition_by`, the jobs whose rows it holds, by their last partition."""
    provenance: Provenance | None = None
    """Of the last commit. With `partition_by`, each of `writes` has its own."""
    increment: Provenance | None = None
    """In an incremental dataset, that of the last addition, less its inputs."""
    features: dict[str, Any] = field(default_factory=dict)
    """By column, its feature in Hugging Face `datasets`. None where the shards disagree."""

    @property
    def trial(self) -> int | None:
        """The limit, if a trial wrote it."""
        made = self.writes[-1].provenance if self.writes else self.provenance
        return made.trial if made else None

    def is_incremental(self, write: Write) -> bool:
        """Whether these partitions are those that the `inputs` were added to."""
        return bool(self.inputs) and (write.provenance is None or write.provenance.incremental)

    @property
    def arrow_schema(self) -> pa.Schema:
        """Only for formats in which every type has a name in configs."""
        with reporting_damage():
            return pa.schema([(name, parse_type(kind)) for name, kind in self.schema.items()])

    @property
    def files(self) -> list[StoredFile]:
        """Every file that belongs to the dataset."""
        indexes = [shard.index for shard in self.shards if shard.index]
        companions = [file for shard in self.shards for file in shard.companions.values()]
        return [*self.shards, *indexes, *companions, *self.attachments]

    def holding(self, shards: list[Shard]) -> Manifest:
        """Of a partitioned dataset: only these partitions, with what was written beside them."""
        partitions = {shard.partition for shard in shards}
        writes = [
            dataclasses.replace(
                write, partitions=kept, whole=write.whole and kept == write.partitions
            )
            for write in self.writes
            if (kept := [name for name in write.partitions if name in partitions])
        ]
        return self._with(shards, writes)

    def written_by(self, fingerprint: str) -> Manifest | None:
        """What the job with this fingerprint published, if all of that is still here."""
        if not self.partition_by:
            return self if self.fingerprint == fingerprint else None
        writes = [write for write in self.writes if write.fingerprint == fingerprint]
        if not writes or not all(write.whole for write in writes):
            return None
        partitions = {name for write in writes for name in write.partitions}
        return self._with([shard for shard in self.shards if shard.partition in partitions], writes)

    def _with(self, shards: list[Shard], writes: list[Write]) -> Manifest:
        attached = {path for write in writes for path in write.attachments}
        return dataclasses.replace(
            self,
            rows=sum(shard.rows for shard in shards),
            shards=shards,
            attachments=[stored for stored in self.attachments if stored.path in attached],
            writes=writes,
        )

    def attached(self, name: str) -> StoredFile | None:
        """The latest attachment that was published under a name."""
        return next(reversed(self.all_attached(name)), None)

    def all_attached(self, name: str) -> list[StoredFile]:
        files = {stored.path: stored for stored in self.attachments}
        paths = self.writes[-1].attachments if self.writes else files
        current = (files[path] for path in paths if path in files)
        return [stored for stored in current if stored.path == with_checksum(name, stored.crc32c)]

    def to_json(self) -> bytes:
        entries = dataclasses.asdict(self)
        newer = [(shard, "companions") for shard in entries["shards"]]
        version = 3 if self.partition_by else 2 if any(entry[key] for entry, key in newer) else 1
        optional = [(entries, key) for key in ("partition_by", "writes", "provenance", "increment")]
        optional += [(entries, "features")]
        optional += [(shard, "addition") for shard in entries["shards"]]
        for holder, key in [*newer, *optional]:
            if not holder[key]:
                del holder[key]
        text = json.dumps({"format_version": version} | entries, indent=1, ensure_ascii=False)
        return (text + "\n").encode()


def with_checksum(name: str, checksum: str) -> str:
    stem, _, extension = name.rpartition(".")
    return f"{stem}-{checksum}.{extension}"


def is_inside(path: str) -> bool:
    """Whether a relative path stays in its folder. Listed files get read and deleted."""
    return not {"", ".", ".."} & set(path.split("/"))


def read_manifest(folder: str) -> Manifest | None:
    """The manifest in a folder, or None if it has none."""
    path = f"{folder}/{MANIFEST}"
    content = storage.read_if_present(path)
    if content is None:
        return None
    with reporting_damage(path):
        return _parse(json.loads(content), path)


@contextlib.contextmanager
def reporting_damage(path: str = MANIFEST) -> Iterator[None]:
    """Reports a failure to interpret a manifest, such as its `options`, as damage to it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as damage:
        raise DataError(
            f"this is not a recordmill manifest, or it is damaged ({_cause(damage)}). "
            "Restore it, or remove it and treat the shards as plain files.",
            file=storage.display(path),
        ) from damage


def _cause(damage: Exception) -> str:
    if isinstance(damage, pydantic.ValidationError):
        first = damage.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"{type(damage).__name__}: {damage}"


@functools.cache
def _validator() -> pydantic.TypeAdapter[Manifest]:
    return pydantic.TypeAdapter(Manifest)


def _parse(entries: dict[str, Any], path: str) -> Manifest:
    if entries["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"format version {entries['format_version']} is newer than this recordmill reads "
            f"({FORMAT_VERSION}). Upgrade recordmill.",
            file=storage.display(path),
        )
    manifest = _validator().validate_python(entries)
    if not all(is_inside(stored.path) for stored in manifest.files):
        raise ValueError("it lists a file outside its folder")
    if manifest.rows != sum(shard.rows for shard in manifest.shards):
        raise ValueError("`rows` is not the sum of the shards' rows")
    for kind in manifest.partition_by.values():
        parse_type(kind)
    schema = {name: present_name(kind) for name, kind in manifest.schema.items()}
    return dataclasses.replace(manifest, schema=schema)
