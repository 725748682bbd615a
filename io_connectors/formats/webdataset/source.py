"""`read_webdataset`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Container, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.batches import groups, joined_bytes
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import ConfigError, DataError, WrongGuessError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.claimed_sizes import ValueLimit
from recordmill.io_connectors.codecs.json_values.decoding import from_json
from recordmill.io_connectors.datasets.file_source import (
    FileSource,
    FileSplit,
    Tolerant,
    open_input,
)
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.datasets.manifest import Manifest, reporting_damage
from recordmill.io_connectors.datasets.row_index import (
    Records,
    cuts_among,
    index_path,
    indexed_ends,
)
from recordmill.io_connectors.formats.webdataset.naming import KEY, Members, by_extension, unescaped
from recordmill.io_connectors.formats.webdataset.samples import Sample, samples_in
from recordmill.io_connectors.formats.webdataset.tar import END, joined
from recordmill.schema import JSON, DeclaredSchema, parse_schema, require_column

_TYPES = {
    **dict.fromkeys(("txt", "text", "transcript", "caption"), pa.string()),
    **dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), pa.int64()),
    **dict.fromkeys(("json", "jsn"), JSON),
}
_SAMPLED_FILES, _SAMPLED_ROWS = 8, 100
_MOST_EXTENSIONS = 1000
# One half of a parted sample is enough to tell, so memory need not follow the file.
_MOST_PARTIAL = 100_000
_TAR = re.compile(r"\.(tar(\.\w+)?|tgz)$", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class TarSplit(FileSplit):
    first_row: int = 0
    key: str | None = None
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """By extension."""
    is_ours: bool = False
    is_guessed: bool = False


class WebDatasetSource(FileSource):
    """Reads tar shards: a row for each sample, and a column for each extension."""

    _wire_name = "WebDatasetSource"
    format: ClassVar[str] = "webdataset"

    key: str | None = None
    """The name of the column of keys. By default what the manifest says, or else `__key__`."""
    members: Members | None = None
    """The extensions to read, or a column's name for each: `{jpg: image}`. By default all."""
    declared: DeclaredSchema | None = pydantic.Field(None, alias="schema")
    """Column types by name. Without a manifest, `txt` is text, `cls` a number, `json` is json and
    the rest are bytes."""
    max_member_bytes: ValueLimit = 256 << 20
    """The largest member to accept. By default 256 MiB."""

    def _revision(self, *schemas: pa.Schema) -> int:
        # In others' files, links were passed over and parted samples became several rows.
        return 1 if self.list_files().manifest else 2

    @property
    def _reads_by_index(self) -> bool:
        return True

    def _rows_in(
        self, split: Any, parts: Sequence[Any], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        return super()._rows_in(split, [*parts, END], schema)

    def _rows_of(
        self, split: Any, header: bytes, records: Records, schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        # Rows with one key may now be neighbours, and a block of zeros parts them.
        return self._rows_in(split, [joined_bytes(joined(records.values, END[:512]))], schema)

    def looks_plain(self, head: bytes) -> bool:
        return head[257:262] == b"ustar"

    def _data_files(self, files: list[InputFile]) -> list[InputFile]:
        # img2dataset and others leave tables and statistics beside the shards.
        return [file for file in files if _TAR.search(file.name)] or super()._data_files(files)

    def plan_files(self, listing: Listing) -> SourcePlan:
        size = self.split_size(listing)
        by_file = storage.in_parallel(
            lambda file: self._splits(file, size), listing.files, self.path[0]
        )
        splits = list(itertools.chain(*by_file))
        if manifest := listing.manifest:
            return self._as_written(splits, manifest)
        sampled = splits[:: max(1, len(splits) // _SAMPLED_FILES)]
        surveys = [self._extensions(split, _SAMPLED_ROWS) for split in sampled]
        return self._inferred(splits, surveys, guessed=True)

    def _as_written(self, splits: Sequence[TarSplit], manifest: Manifest) -> SourcePlan:
        schema = manifest.arrow_schema
        with reporting_damage(self.path[0]):
            key, members = manifest.options["key"], manifest.options["members"]
            if {key, *members.values()} - {None} != set(schema.names):
                raise ValueError("its members are not its columns")
            types = {extension: schema.field(name).type for extension, name in members.items()}
        key_type = schema.field(key).type if key else pa.string()
        plan = self._plan(splits, members, types, key, key_type)
        if self.key or self.members:
            return plan
        return dataclasses.replace(plan, schema=pa.schema(map(plan.schema.field, schema.names)))

    def _splits(self, file: InputFile, split_bytes: int) -> list[TarSplit]:
        codec, exact = self.codec_of(file), not self.max_bad_rows
        whole = TarSplit(
            input=file,
            file=file.name,
            codec=codec,
            size=self.content_size(file, codec),
            rows=file.rows if exact else None,
            is_ours=file.rows is not None,
        )
        if (
            codec != "none"
            or file.size <= split_bytes
            or not (file.rows and (index := index_path(file)))
        ):
            return [whole]
        return [
            dataclasses.replace(
                whole,
                start=start,
                end=end,
                size=end - start,
                first_row=first,
                rows=stop - first if exact else None,
            )
            for (first, start), (stop, end) in itertools.pairwise(
                cuts_among(indexed_ends(index), split_bytes)
            )
        ]

    def _extensions(self, split: TarSplit, rows: int | None = None) -> set[str]:
        extensions: set[str] = set()
        context = Tolerant() if self.max_bad_rows else Context()
        with contextlib.closing(self._samples(split, (), context)) as samples:
            for sample in itertools.islice(samples, rows):
                extensions |= sample.members.keys()
                if len(extensions) > _MOST_EXTENSIONS:
                    raise DataError(
                        f"it has over {_MOST_EXTENSIONS:,} extensions. A key ends at its name's "
                        "first dot, so rename files that have dots in their keys.",
                        file=split.file,
                    )
        return extensions

    def survey_split(self, split: Any) -> set[str]:
        return self._extensions(split)

    def revise_files(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        return self._inferred(plan.splits, findings, guessed=False)

    def _inferred(
        self, splits: Sequence[Any], surveys: Iterable[set[str]], guessed: bool
    ) -> SourcePlan:
        extensions = sorted(set[str]().union(*surveys))
        if self.members and guessed:
            if not by_extension(self.members).keys() <= set(extensions):
                return self._inferred(splits, map(self._extensions, splits), guessed=False)
            guessed = False
        types = {
            extension: _TYPES.get(extension.rpartition(".")[2], pa.binary())
            for extension in extensions
        }
        splits = [dataclasses.replace(split, is_guessed=guessed) for split in splits]
        plan = self._plan(splits, dict(zip(types, types, strict=True)), types, KEY, pa.string())
        return dataclasses.replace(plan, guessed=guessed)

    def _plan(
        self,
        splits: Sequence[TarSplit],
        members: Mapping[str, str],
        types: Mapping[str, pa.DataType],
        key: str | None,
        key_type: pa.DataType,
    ) -> SourcePlan:
        members, key = by_extension(self.members) if self.members else members, self.key or key
        if unknown := [extension for extension in members if extension not in types]:
            reason = f"no sample has a member .{unknown[0]}. {suggestion(unknown[0], types)}"
            raise ConfigError(reason, key="members")
        fields = ({key: key_type} if key else {}) | {
            name: types[extension] for extension, name in members.items()
        }
        for field in parse_schema(self.declared or {}):
            require_column(pa.schema(fields), field.name, ("schema", field.name))
            fields[field.name] = field.type
        planned = [dataclasses.replace(split, key=key, columns=members) for split in splits]
        return SourcePlan(schema=pa.schema(fields), splits=planned, inputs={})

    def _samples(
        self, split: TarSplit, wanted: Container[str], context: Context
    ) -> Generator[Sample]:
        size = None if split.end is None else split.end - split.start
        with open_input(split.input, split.codec) as stream:
            if split.start:
                stream.seek(split.start)
            yield from samples_in(
                stream, split.file, split.start, size, wanted, self.max_member_bytes, context
            )

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        wanted = {extension for extension, name in split.columns.items() if name in schema.names}
        first, partial = split.first_row, dict[str, set[str]]()
        batch_bytes = resources.sizes().batch
        for samples in groups(self._samples(split, wanted, context), _size_of, batch_bytes):
            if split.is_guessed and any(
                sample.members.keys() - split.columns.keys() for sample in samples
            ):
                raise WrongGuessError(f"{split.file}: a sample has a new extension.")
            if not split.is_ours:
                _check_partial(samples, partial, split, context)
            context.advance(sum(map(_size_of, samples)))
            columns = [_column(samples, field, split) for field in schema]
            for row, sample in enumerate(samples):
                if sample.problem:
                    reason = (
                        f"sample {sample.key!a}: {sample.problem}. Correct it, or raise "
                        "max_bad_rows."
                    )
                    context.reject(
                        DataError(
                            reason, file=split.file, record=first + row + 1, offset=sample.offset
                        )
                    )
            first += len(samples)
            batch = pa.RecordBatch.from_arrays(columns, schema=schema).filter(
                [not sample.problem for sample in samples]
            )
            if batch.num_rows:
                yield batch


def _check_partial(
    samples: Sequence[Sample], seen: dict[str, set[str]], split: TarSplit, context: Context
) -> None:
    """Stops at a sample whose members lie apart. `seen` has the earlier ones that lack some."""
    partial = [sample for sample in samples if _lacks_a_column(sample, split)]
    for sample in partial:
        if sample.members and len(seen) < _MOST_PARTIAL:
            seen.setdefault(sample.key, set(sample.members))
    for sample in samples if seen else ():
        if sample.key in seen and not seen[sample.key] & sample.members.keys():
            raise DataError(
                "the members of one sample are not neighbours, and would make several rows. Make "
                "the file again with `tar --sort=name`.",
                file=split.file,
                offset=sample.offset,
            )
    if partial:
        context.warn(
            "{count} sample(s) lack a member that others have, which is null.", len(partial)
        )


def _lacks_a_column(sample: Sample, split: TarSplit) -> bool:
    return len({split.columns.get(extension) for extension in sample.members} - {None}) < len(
        {*split.columns.values()}
    )


def _size_of(sample: Sample) -> int:
    return sum(512 + len(content or b"") for content in sample.members.values())


def _column(samples: Sequence[Sample], field: pa.Field, split: TarSplit) -> pa.Array:
    """Notes on a sample what is wrong with its value."""
    if field.name == split.key:
        keys = pa.array([None if sample.problem else sample.key for sample in samples], pa.string())
        return (unescaped(keys) if split.is_ours else keys).cast(field.type)
    extensions = [extension for extension, name in split.columns.items() if name == field.name]
    contents = [
        next(
            (sample.members[extension] for extension in extensions if extension in sample.members),
            None,
        )
        for sample in samples
    ]
    if field.type == pa.binary():
        return pa.array(contents, field.type)
    texts = pa.array(
        [
            _text(content, sample, extensions[0])
            for content, sample in zip(contents, samples, strict=True)
        ],
        pa.string(),
    )
    if field.type == pa.string():
        return texts
    values, problems = from_json(texts, field, advice="")
    for row, (_, reason) in problems.items():
        samples[row].problem = f"in its .{extensions[0]}, {reason.rstrip('. ')}"
    return values


def _text(content: bytes | None, sample: Sample, extension: str) -> str | None:
    try:
        return None if content is None else content.decode()
    except UnicodeDecodeError:
        sample.problem = f"its .{extension} is not UTF-8. Declare it as bytes in `schema`"
        return None
