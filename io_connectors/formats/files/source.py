"""`read_files`: one row for each file, or for the files of each name."""

from __future__ import annotations

import glob
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeVar

import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import ConfigError, DataError, ShardingNotFoundError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.claimed_sizes import ValueLimit
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.formats.files.pairing import Group, Pairing
from recordmill.io_connectors.storage.compression import Compression
from recordmill.io_connectors.storage.listing import (
    Skips,
    is_leftover,
    is_leftover_or_readme,
    is_side_file,
)
from recordmill.options import Names
from recordmill.schema import first_repeat

_Row = TypeVar("_Row", InputFile, Group)
# Opening a file costs about as much as reading this many bytes of it.
_OPENING_BYTES = 8 << 10
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True, kw_only=True)
class FilesSplit(FileSplit):
    members: tuple[InputFile, ...]
    """Neighbouring files with the same `key=value` folders. `input` is the first."""
    is_within_file: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class StemsSplit(FileSplit):
    members: tuple[Group, ...]
    pairing: Pairing
    is_within_file: ClassVar[bool] = False


class FilesSource(FileSource):
    """Reads each file as one row, with the columns `path` and `content`."""

    _wire_name = "FilesSource"
    format: ClassVar[str] = "files"

    compression: Compression | None = None
    """Decompress every file with this codec. By default the bytes are kept as they are."""
    pattern: str | None = None
    """Matches the end of each path, and makes a column of each named part: `{label}/*.jpg`.
    A regular expression with `(?P<name>...)` groups also works."""
    extensions: Names | None = None
    """Read only files with one of these endings, in any letter case."""
    max_file_bytes: ValueLimit = 256 << 20
    """The largest file to accept. By default 256 MiB."""

    group_by: Literal["stem"] | None = None
    """With `stem`, files of one name make one row: `stem`, and a column for each extension."""
    members: dict[str, Names] | None = None
    """With `group_by`: the columns, each with its extensions, as in `{image: [jpg, png], text:
    txt}`."""
    optional: Names | None = None
    """With `group_by`: the columns that may be null. A row that lacks another is bad."""

    @pydantic.model_validator(mode="after")
    def _check_grouping(self) -> Self:
        for key in ("members", "optional"):
            if getattr(self, key) and not self.group_by:
                raise ConfigError("needs `group_by: stem`.", key=key)
        return self

    def share(self, index: int, count: int) -> Self:
        if self.group_by:
            raise ShardingNotFoundError("files of one name must stay together")
        return super().share(index, count)

    def _matcher(self) -> re.Pattern[str]:
        pattern = self.pattern or ""
        if pattern and "(?P<" not in pattern:
            parts = re.split(r"(\{\w+\}|\*\*/|\*\*|\*|\?)", pattern.lstrip("/"))
            pattern = f"(?:^|/){''.join(map(_as_regex, parts))}$"
        try:
            matcher = re.compile(pattern)
        except re.error as invalid:
            raise ConfigError(
                f"this is not a valid pattern: {invalid.msg}.", key="pattern"
            ) from None
        if matcher.groupindex.keys() & {"path", "content"}:
            raise ConfigError("a part cannot be named `path` or `content`.", key="pattern")
        return matcher

    @property
    def _skips(self) -> Skips:
        if self.extensions or self.group_by:
            return is_leftover
        return is_leftover_or_readme if any(map(glob.has_magic, self.path)) else is_side_file

    def _data_files(self, files: list[InputFile]) -> list[InputFile]:
        if self.extensions or not self.group_by:
            return files
        # `_a.txt` belongs to `_a.jpg`, but `_classes.txt` and `README.md` to no row.
        names = [storage.name_of(file.path) for file in files]
        stems = Counter(posixpath.splitext(name)[0] for name in names)
        return [
            file
            for file, name in zip(files, names, strict=True)
            if not is_side_file(name)
            or stems[posixpath.splitext(name)[0]] > 1
            or file.path in self.path
        ]

    def list_files(self) -> Listing:
        listing = super().list_files()
        if not self.extensions:
            return listing
        endings = tuple("." + ending.lstrip(".").lower() for ending in self.extensions)
        files = [file for file in listing.files if file.name.lower().endswith(endings)]
        if listing.files and not files:
            reason = f"no file ends in {' or '.join(endings)}. Check `extensions`."
            raise DataError(reason, file=storage.display(self.path[0]))
        return Listing(files, None, listing.partition_types)

    def plan_files(self, listing: Listing) -> SourcePlan:
        matcher = self._matcher()
        parts = [(name, pa.string()) for name in matcher.groupindex]
        if self.group_by:
            return self._plan_groups(listing, parts)
        schema = pa.schema([("path", pa.string()), ("content", pa.binary()), *parts])
        if not self.max_bad_rows:
            for file in listing.files:
                self._parts_of(file, matcher)
        splits = [
            FilesSplit(
                input=members[0],
                file=members[0].name,
                members=members,
                size=sum(map(_cost, members)),
                rows=None if self.max_bad_rows else len(members),
            )
            for members in _packed(listing.files, self.split_size(listing))
        ]
        return SourcePlan(schema=schema, splits=splits, inputs={})

    def _plan_groups(
        self, listing: Listing, parts: Sequence[tuple[str, pa.DataType]]
    ) -> SourcePlan:
        pairing = Pairing.of(listing.files, self.path, self.members, self.optional or ())
        if repeated := first_repeat(name for name, _ in [*pairing.fields, *parts]):
            raise ConfigError(f"two columns would be called '{repeated}'.", key="members")
        stems = pairing.groups(listing.files)
        for group in () if self.max_bad_rows else stems:
            pairing.check(group)
        splits = [
            StemsSplit(
                input=groups[0].files[0],
                file=groups[0].files[0].name,
                members=groups,
                pairing=pairing,
                size=sum(map(_cost, groups)),
                rows=None if self.max_bad_rows else len(groups),
            )
            for groups in _packed(stems, self.split_size(listing))
        ]
        return SourcePlan(schema=pa.schema([*pairing.fields, *parts]), splits=splits, inputs={})

    def _group_row(
        self, group: Group, pairing: Pairing, matcher: re.Pattern[str], wanted: Sequence[str]
    ) -> dict[str, Any]:
        pairing.check(group)
        row = self._parts_of(group.files[0], matcher) | {"stem": group.stem}
        for file in group.files:
            if file.size > self.max_file_bytes:
                raise self._too_large(file)
            if (column := pairing.column_of(file)) in wanted:
                row[column] = pairing.value(file, self._content(file))
        return row

    def _parts_of(self, file: InputFile, matcher: re.Pattern[str]) -> dict[str, Any]:
        """The row without its content. Raises `DataError` for a file that cannot be one."""
        if file.size > self.max_file_bytes:
            raise self._too_large(file)
        if re.search("[\ud800-\udfff]", file.name):
            raise DataError("the file's name is not UTF-8. Rename it.", file=ascii(file.name))
        if not (match := matcher.search(file.name)):
            reason = "the path does not match `pattern`. Change that, or narrow `path`."
            raise DataError(reason, file=file.name)
        return {"path": file.name, **match.groupdict()}

    def _too_large(self, file: InputFile) -> DataError:
        reason = f"the file is larger than {self.max_file_bytes:,} bytes. Raise `max_file_bytes`."
        return DataError(reason, file=file.name)

    def _content(self, file: InputFile) -> bytes:
        if self.compression in (None, "none"):
            content = storage.read_bytes(file.path)
            if storage.is_local(file.path) and len(content) != file.size:
                reason = "the file changed during the run. Run again once it is complete."
                raise DataError(reason, file=file.name)
            return content
        parts, size = [], 0
        with open_input(file, self.compression or "none") as stream:
            while part := stream.read(256 << 10):
                parts.append(part)
                if (size := size + len(part)) > self.max_file_bytes:
                    raise self._too_large(file)
        return b"".join(parts)

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        matcher, wants_content = self._matcher(), "content" in schema.names

        def load(file: Any) -> dict[str, Any] | DataError:
            try:
                if self.group_by:
                    return self._group_row(file, split.pairing, matcher, schema.names)
                row = self._parts_of(file, matcher)
                return row | {"content": self._content(file)} if wants_content else row
            except DataError as error:
                return error

        # How far a compressed file expands is unknown, so each is a batch of its own.
        batch_bytes = resources.sizes().batch if self.compression in (None, "none") else 1
        for files in _packed(split.members, batch_bytes):
            rows = []
            for row in storage.in_parallel(load, files, split.input.path):
                context.reject(row) if isinstance(row, DataError) else rows.append(row)
            context.advance(sum(map(_cost, files)))
            if rows:
                yield pa.RecordBatch.from_pylist(rows, schema=schema)


def _as_regex(part: str) -> str:
    if re.fullmatch(r"\{\w+\}", part):
        return f"(?P<{part[1:-1]}>[^/]+)"
    return _WILDCARDS.get(part, re.escape(part))


def _cost(row: InputFile | Group) -> int:
    return row.size + _OPENING_BYTES


def _packed(files: Sequence[_Row], size: int) -> Iterator[tuple[_Row, ...]]:
    held: list[_Row] = []
    held_bytes = 0
    for file in files:
        if held and (held_bytes >= size or file.partition != held[0].partition):
            yield tuple(held)
            held, held_bytes = [], 0
        held.append(file)
        held_bytes += _cost(file)
    if held:
        yield tuple(held)
