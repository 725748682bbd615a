"""What all file formats share on the way in: listing, compression, Hive columns and counts."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import io
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar, Self

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import joined_bytes
from recordmill.contracts import Context, Sink, Source, SourcePlan, Split
from recordmill.errors import ConfigError, DataError, ShardingNotFoundError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import features, hive, hub_folders, origins
from recordmill.io_connectors.datasets.dependencies import real_names
from recordmill.io_connectors.datasets.inputs import InputFile, Listing, list_inputs
from recordmill.io_connectors.datasets.own_outputs import NO_OUTPUTS, OwnOutputs
from recordmill.io_connectors.datasets.required_partitions import (
    PartitionValues,
    require_partitions,
)
from recordmill.io_connectors.datasets.row_index import Records, fail_their_sums
from recordmill.io_connectors.storage import compression as codecs
from recordmill.io_connectors.storage.compression import Codec, Compression
from recordmill.io_connectors.storage.listing import Skips, is_side_file
from recordmill.io_connectors.storage.ranges import RangeFile
from recordmill.io_connectors.storage.signatures import signature_of
from recordmill.options import Locations
from recordmill.schema import parse_schema, type_name
from recordmill.source_protocols import MayReadOutputs, NamesInputs

NEVER_CUT = 1 << 62
"""As `split_bytes`, it makes one split of each file."""
_FETCH_BYTES = 2 << 20
_MAX_SPLITS = 40_000
_ASSUMED_RATIO = 4
# Marks a column made from folder names. Its value is the schema of one column of the files.
_STAND_IN = b"recordmill.stand_in"


@dataclass(frozen=True, kw_only=True)
class FileSplit(Split):
    """The rows that start in a range of one file. Formats subclass it to add their own facts."""

    input: InputFile
    codec: Codec = "none"
    start: int = 0
    end: int | None = None
    """None for the end of the file."""
    placement: origins.Placement | None = dataclasses.field(default=None, repr=False)

    @property
    def is_whole_file(self) -> bool:
        return self.start == 0 and self.end is None

    def row_files(self) -> Sequence[str]:
        """If each of its rows is a file, their paths."""
        return ()


def usual_split_size(total: int) -> int:
    return max(resources.sizes().split, total // _MAX_SPLITS)


@contextlib.contextmanager
def open_input(file: InputFile, codec: Codec, hops: bool = False) -> Iterator[BinaryIO]:
    """The file's content, decompressed. Only a file that is not compressed can seek.

    Nothing is read ahead from an object store for a reader that `hops` about.
    """
    with (
        storage.reporting("read", file.path),
        codecs.decompressing(_stored(file, hops), codec, file.name) as stream,
    ):
        yield stream


def _stored(file: InputFile, hops: bool) -> Any:
    if hops and (file.fetch or storage.is_in_store(file.path)):
        fetch = file.fetch or functools.partial(storage.read_bytes, file.path)
        return RangeFile(fetch, file.size, memory=0 if file.fetch else resources.sizes().split)
    if file.fetch:
        return io.BufferedReader(RangeFile(file.fetch, file.size), min(file.size + 1, _FETCH_BYTES))
    return storage.open_read(file.path)


class Tolerant(Context):
    """Lets inference pass over damage, which reading will report."""

    first: DataError | None = None

    def reject(self, error: DataError, content: bytes = b"") -> None:
        self.first = self.first or error


class FileSource(Source, MayReadOutputs, NamesInputs):
    """A format subclasses this with `plan_files` and `read_split`."""

    format: ClassVar[str]
    _infers_types: ClassVar[bool] = False
    """Whether a column that is not in its `declared` schema is typed by its values."""

    path: Locations
    """A file, folder, glob, list file or URL, or a list of these."""
    compression: Compression | None = None
    """`none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from the content."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many unreadable rows may go to `_rejects/` before the run fails."""
    bad_row_content: bool = False
    """Also keep there the start of each, with all its columns. It is published with the dataset."""
    split: str | None = None
    """Of a folder with several splits, as on the Hugging Face Hub: the one to read."""
    split_bytes: pydantic.PositiveInt | None = None
    """How much input one task reads. By default 32 MiB, or more above 1.2 TiB of input."""
    origin: bool | str = pydantic.Field(default=False, union_mode="left_to_right")
    """Add the columns `file`, and `line` or `record`. A name such as `src` gives `src_file`."""
    # It changes no row, so it is kept out of fingerprints.
    require_partitions: dict[str, PartitionValues] | None = pydantic.Field(
        default=None, exclude=True
    )
    """Partition key to the values that must have a file, such as `{dt: "${day-7..day}"}`. Those
    before the input's first may be missing."""

    _share: tuple[int, int] = (0, 1)
    _skipped: frozenset[str] = frozenset()
    _outputs: OwnOutputs = NO_OUTPUTS
    _listing: Listing | None = None
    _folder_types: Mapping[str, pa.DataType] = {}

    @abc.abstractmethod
    def plan_files(self, listing: Listing) -> SourcePlan:
        """Plans `FileSplit`s for the files. Leave `inputs` empty: `plan` fills it.

        `listing.manifest` is None unless the files are our own shards in this format.
        """

    @abc.abstractmethod
    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        """As `Source.read`, for the columns that the file itself holds."""

    def survey_split(self, split: Any) -> Any:
        """As `Source.survey`, for `revise_files`."""
        return super().survey(split)

    def survey(self, split: Any) -> Any:
        if not (split.placement and split.placement.counts_next):
            return self.survey_split(split)
        if split.end is None:
            return 0
        return origins.count_in(self._plain, split, split.placement.stand_in)

    def revise_files(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        """As `Source.revise`, for the columns that the files themselves hold."""
        return super().revise(plan, findings)

    def looks_plain(self, head: bytes) -> bool:
        """Whether the format can vouch that a file starting with `head` is not compressed."""
        return False

    def codec_of(self, file: InputFile, head: bytes | None = None) -> Codec:
        """The file's compression. Pass its first `HEAD_BYTES` if they are at hand."""
        if self.compression:
            return self.compression
        head = file.head() if head is None else head
        return "none" if self.looks_plain(head) else codecs.detect(head)

    def split_size(self, listing: Listing) -> int:
        size = usual_split_size(sum(file.size for file in listing.files))
        # Each split would download all that lies before it.
        large = (file.path for file in listing.files if file.size > size)
        return self.split_bytes or (NEVER_CUT if any(map(storage.lacks_ranges, large)) else size)

    @staticmethod
    def content_size(file: InputFile, codec: Codec) -> int:
        """An estimate of the file's size once decompressed, for `Split.size`."""
        return file.size if codec == "none" else file.size * _ASSUMED_RATIO

    @property
    def reject_budget(self) -> int:
        return self.max_bad_rows

    def _listed(self) -> Self:
        """This source with its files as they are now, so that planning it lists nothing."""
        listed = self.model_copy()
        listed._listing = self.list_files()
        return listed

    def list_files(self) -> Listing:
        if self._listing:
            return self._listing
        listing = list_inputs(self.path, self._outputs, self._skips)
        if self.require_partitions:
            root = storage.display(self.path[0])
            require_partitions(self.require_partitions, listing.files, root)
        files, manifest = self._data_files(listing.files), listing.manifest
        files = hub_folders.of_split(files, self.path, self.split) if self.split else files
        files = self._own_share(files)
        same_format = manifest if manifest and manifest.format == self.format else None
        types = listing.partition_types | self._declared_partitions(listing)
        return Listing(files, same_format, types, listing.features)

    def with_folder_types(self, types: Mapping[str, pa.DataType]) -> Self:
        """This source, with these types for partition columns that `schema` does not declare."""
        typed = self.model_copy()
        typed._folder_types = types
        return typed

    @property
    def _skips(self) -> Skips:
        return is_side_file

    def _declared_partitions(self, listing: Listing) -> dict[str, pa.DataType]:
        declared = getattr(self, "declared", None)
        keys = listing.partition_types.keys() & declared if isinstance(declared, dict) else ()
        types = {key: parse_schema({key: declared[key]}).field(0).type for key in keys if declared}
        types = dict(self._folder_types) | types
        for file in {file.partition: file for file in listing.files}.values() if types else ():
            for key, text in (pair for pair in file.partition if pair[0] in types):
                try:
                    hive.value_of(text, types[key])
                except pa.ArrowException:
                    reason = (
                        f"its folder's value is not a valid {type_name(types[key])}. Rename the "
                        "folder, or declare another type in `schema`."
                    )
                    raise DataError(reason, file=file.name, column=key) from None
        return types

    def _undeclaring(self, names: Iterable[str]) -> Self:
        """This source without declared types for these partition columns, which no file holds."""
        declared, names = getattr(self, "declared", None), set(names)
        if not isinstance(declared, dict) or not names & declared.keys():
            return self
        rest = {name: kind for name, kind in declared.items() if name not in names}
        return self.model_copy(update={"declared": rest or None})

    def _plan_stored(self, listing: Listing) -> SourcePlan:
        """A key's declared type is for the folders, unless the files hold that column too."""
        narrowed = self._undeclaring(listing.partition_types)
        if narrowed is self:
            return self.plan_files(listing)
        try:
            plan = narrowed.plan_files(listing)
        except (ConfigError, DataError) as failure:
            with contextlib.suppress(ConfigError, DataError):
                return self.plan_files(listing)
            raise failure from None
        if not listing.partition_types.keys() & plan.schema.names:
            return plan
        unstored = listing.partition_types.keys() - plan.schema.names
        return self._undeclaring(unstored).plan_files(listing)

    def _data_files(self, files: list[InputFile]) -> list[InputFile]:
        return hub_folders.without_side_files(files, self.path)

    def _own_share(self, files: list[InputFile]) -> list[InputFile]:
        index, count = self._share
        return [file for file in files if file.name not in self._skipped][index::count]

    def share(self, index: int, count: int) -> Self:
        files = len(self.list_files().files)
        if files < count:
            raise ShardingNotFoundError(f"it reads {files} file(s), fewer than the {count} workers")
        shared = self.model_copy()
        shared._share = (index, count)
        return shared

    def without_files(self, names: frozenset[str]) -> Self:
        """This source, less the named files."""
        rest = self.model_copy()
        rest._skipped = names
        return rest

    def apart_from(self, paths: Sequence[str], sinks: Sequence[Sink]) -> Self:
        apart = self.model_copy()
        apart._outputs = OwnOutputs.of(paths, sinks)
        return apart

    def would_plan(self, inputs: Mapping[str, str]) -> bool:
        """Whether a plan with these inputs, made before `apart_from`, still holds."""
        return {file.name for file in self.list_files().files} >= inputs.keys()

    def input_names(self, inputs: Mapping[str, str]) -> list[str]:
        return real_names(inputs)

    def written_by(self, sink: Sink, inputs: Iterable[str]) -> list[str]:
        return list(filter(OwnOutputs.of([], [sink]).holds_shard, inputs))

    def is_rewritten(self, input: str) -> bool:
        # A job that reads some partitions of its own output is taken to write others.
        return self._outputs.holds_shard(input) and not self.names_partitions

    @property
    def names_partitions(self) -> bool:
        return any(map(self._outputs.is_partition, self.path))

    def inferred_columns(self, plan: SourcePlan) -> set[str]:
        """The columns whose types follow from their values, and so may differ tomorrow."""
        files = (split.input for split in plan.splits if isinstance(split, FileSplit))
        if not self._infers_types or all(file.rows is not None for file in files):
            return set()
        declared = parse_schema(getattr(self, "declared", None) or {})
        return set(_own_columns(self._less_origin(plan.schema)).names) - set(declared.names)

    def split_constants(self, plan: SourcePlan) -> pa.RecordBatch | None:
        """A row for each split, of the columns that its folders name."""
        fields = [field for field in plan.schema if _is_partition(field)]
        if not fields:
            return None
        splits: Sequence[Any] = plan.splits
        return hive.as_columns([split.input.partition for split in splits], pa.schema(fields))

    def plan(self) -> SourcePlan:
        listing = self.list_files()
        if self.format != "files" and not self.split:
            hub_folders.require_one_split(listing.files, self.path)
        inputs = {file.name: file.version for file in listing.files}
        try:
            plan = dataclasses.replace(self._plan_stored(listing), inputs=inputs)
        except DataError as error:
            self._refuse_other_format([file for file in listing.files if file.name == error.file])
            raise
        plan = _with_features(plan, listing.features if listing.manifest else plan.features)
        if listing.manifest and listing.manifest.trial:
            notice = f"{storage.display(self.path[0])} holds only the rows of a trial with --limit."
            plan = dataclasses.replace(plan, warnings=[*plan.warnings, notice])
        return self._with_origin(_with_partition_columns(plan, listing.partition_types))

    def _refuse_other_format(self, unreadable: list[InputFile]) -> None:
        """Raises for an unreadable file whose first bytes show another format, and names it."""
        for file in unreadable:
            signature = signature_of(file.head())
            may_hold_anything = self.format in ("excel", "files", "fixed_length")
            if signature and signature.format != self.format and not may_hold_anything:
                raise DataError(signature.complaint(), file=file.name) from None

    def revise(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        if origins.is_counting(plan):
            return origins.counted(plan, findings)
        stored_plan = dataclasses.replace(plan, schema=_own_columns(self._less_origin(plan.schema)))
        types = {field.name: field.type for field in plan.schema if _is_partition(field)}
        revised = self._undeclaring(types).revise_files(stored_plan, findings)
        revised = dataclasses.replace(revised, inputs=plan.inputs, features=plan.features)
        return self._with_origin(_with_partition_columns(revised, types))

    def _with_origin(self, plan: SourcePlan) -> SourcePlan:
        return origins.placed(self, plan, self._origin_names) if self.origin else plan

    @property
    def _origin_names(self) -> tuple[str, ...]:
        prefix = "" if self.origin is True else f"{self.origin}_"
        return (f"{prefix}file", prefix + origins.unit_of(self)) if self.origin else ()

    def _less_origin(self, schema: pa.Schema) -> pa.Schema:
        if not (names := self._origin_names):
            return schema
        return pa.schema([field for field in schema if field.name not in names], schema.metadata)

    @property
    def _plain(self) -> Self:
        return self.model_copy(update={"origin": False}) if self.origin else self

    def without_origin(self, split: Any, schema: pa.Schema) -> tuple[Self, pa.Schema]:
        """A source that adds no origin, and what it must parse of its files for these columns."""
        rest = self._less_origin(schema)
        return self._plain, stored_columns(rest) if rest.names else split.placement.stand_in

    def read(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[pa.RecordBatch]:
        stored, rows = stored_columns(self._less_origin(schema)), 0
        try:
            if set(self._origin_names).isdisjoint(schema.names):
                batches = self.read_split(split, stored, context)
            else:
                plain, stored = self.without_origin(split, schema)
                batches = origins.with_columns(plain, split, stored, context, self._origin_names)
            for batch in batches:
                rows += batch.num_rows
                yield (
                    batch if stored.names == schema.names else _add_partition(batch, split, schema)
                )
        except DataError:
            _check_version(split.input)
            self._refuse_other_format([split.input])
            raise
        _check_version(split.input)
        promised = split.input.rows
        if split.is_whole_file and promised not in (None, rows) and not self.max_bad_rows:
            raise DataError(
                f"the manifest promises {promised:,} rows, but the shard holds {rows:,}. "
                "Restore it or write the dataset again.",
                file=split.input.name,
            )

    def _contents(self, splits: Sequence[FileSplit], schema: pa.Schema) -> list[bytes] | None:
        """For `read_together`: the files' bytes, if nothing but those decides their rows."""
        files = [split.input for split in splits if split.is_whole_file and split.codec == "none"]
        stored = stored_columns(self._less_origin(schema))
        if len(files) < len(splits) or stored.names != schema.names:
            return None
        return storage.in_parallel(_unchanged_content, files, files[0].path)

    @property
    def _reads_by_index(self) -> bool:
        """Whether it can make rows of the bytes that an index points to in our own shards."""
        return False

    def _rows_in(
        self, split: Any, parts: Sequence[Any], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        """The rows of a shard that has only these parts: its header, and then bytes of whole
        rows."""
        content = memoryview(b"".join(parts))
        file = dataclasses.replace(
            split.input, size=len(content), rows=None, fetch=lambda start, end: content[start:end]
        )
        in_memory = dataclasses.replace(
            split, input=file, codec="none", size=len(content), rows=None
        )
        return self.read_split(in_memory, schema, Context())

    def _rows_of(
        self, split: Any, header: bytes, records: Records, schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        """As `_rows_in`, for records that were fetched one by one."""
        return self._rows_in(split, [header, joined_bytes(records.values)], schema)

    def _damaged(self, records: pa.Array, entries: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Which of the rows that an offset index points to are not as they were written."""
        return fail_their_sums(records, entries)

    def check_unchanged(self, plan: SourcePlan) -> None:
        files = list({split.input for split in plan.splits if isinstance(split, FileSplit)})
        storage.in_parallel(_check_version, files, self.path[0])


def _check_version(file: InputFile) -> None:
    facts = storage.info(file.path)
    if facts is None or (storage.version_of(facts) != file.version and not _is_live(file, facts)):
        reason = "the file changed during the run. Run again once it is complete."
        raise DataError(reason, file=file.name)


def _is_live(file: InputFile, facts: dict[str, Any]) -> bool:
    """Whether a web server dates every reply by its clock, which says nothing of the content."""
    if (
        storage.version_of(facts)
        != f"{file.version.partition(':')[0]}:{facts.get('Last-Modified')}"
    ):
        return False
    time.sleep(1.1)
    return (storage.info(file.path) or facts).get("Last-Modified") != facts["Last-Modified"]


def _unchanged_content(file: InputFile) -> bytes:
    content = storage.read_bytes(file.path)
    _check_version(file)
    return content


def _with_features(plan: SourcePlan, known: features.Features) -> SourcePlan:
    doubts = [
        f"column '{name}' has another ClassLabel, Image or Audio feature in some files, so its "
        "values may mean different things. The feature is left out."
        for name, feature in known.items()
        if feature is None
    ]
    fitting = features.fitting(known, plan.schema)
    return dataclasses.replace(plan, features=fitting, warnings=[*plan.warnings, *doubts])


def _is_partition(field: pa.Field) -> bool:
    return _STAND_IN in (field.metadata or {})


def _own_columns(schema: pa.Schema) -> pa.Schema:
    if not len(schema) or not _is_partition(schema.field(-1)):
        return schema
    return pa.schema([field for field in schema if not _is_partition(field)], schema.metadata)


def stored_columns(schema: pa.Schema) -> pa.Schema:
    """What to read from the files for these columns."""
    stored = _own_columns(schema)
    if schema.names and not stored.names:
        # Only folder names are wanted, but the rows must still be counted.
        return pa.ipc.read_schema(pa.py_buffer(schema.field(0).metadata[_STAND_IN]))
    return stored


def _with_partition_columns(plan: SourcePlan, types: Mapping[str, pa.DataType]) -> SourcePlan:
    schema = plan.schema
    for key, kind in types.items():
        if key not in plan.schema.names and plan.schema.names:
            stand_in = pa.schema([plan.schema.field(0)]).serialize().to_pybytes()
            schema = schema.append(pa.field(key, kind, metadata={_STAND_IN: stand_in}))
    return dataclasses.replace(plan, schema=schema)


def _add_partition(batch: pa.RecordBatch, split: FileSplit, schema: pa.Schema) -> pa.RecordBatch:
    values = dict(split.input.partition)
    columns = [
        pa.repeat(hive.value_of(values.get(field.name), field.type), batch.num_rows)
        if _is_partition(field)
        else batch.column(field.name)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
