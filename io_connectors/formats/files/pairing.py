"""Files that belong together by their name, such as a picture and its caption."""

from __future__ import annotations

import glob
import io
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.hive import Partition
from recordmill.io_connectors.datasets.inputs import InputFile

_PICTURES = {"jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "avif", "heic"}
_TEXTS = {"txt", "text", "caption", "json", "cls", "md", "xml", "html", "lab", "srt", "vtt"}


@dataclass(frozen=True)
class Group:
    stem: str
    files: tuple[InputFile, ...]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def partition(self) -> Partition:
        return self.files[0].partition


def _extension(file: InputFile) -> str:
    return posixpath.splitext(file.name)[1][1:].lower()


def _folder_of(path: str) -> str:
    """Stems start below it, so that `images/a.jpg` and `captions/a.txt` can be given apart."""
    while glob.has_magic(path) and not storage.exists(path):
        path = storage.parent_of(path)
    folder = storage.parent_of(path) if storage.is_file(path) else path
    return storage.display(folder).rstrip("/") + "/"


@dataclass(frozen=True)
class Pairing:
    folders: Sequence[str]
    columns: Mapping[str, str]
    """By extension."""
    required: Sequence[Sequence[str]]
    """A row needs one column of each."""

    @classmethod
    def of(
        cls,
        files: Sequence[InputFile],
        paths: Sequence[str],
        members: Mapping[str, Sequence[str]] | None,
        optional: Sequence[str],
    ) -> Pairing:
        present = sorted({_extension(file) for file in files} - {""})
        named = members or {extension: [extension] for extension in present}
        columns = {
            extension.lower().lstrip("."): name
            for name, given in named.items()
            for extension in given
        }
        if unknown := [name for name in optional if name not in named]:
            raise ConfigError(
                f"no column '{unknown[0]}'. {suggestion(unknown[0], named)}", key="optional"
            )
        # A folder of pictures in several formats has one for each name.
        pictures = [] if members else [name for name in named if name in _PICTURES]
        needs = [pictures, *([name] for name in named if name not in pictures)]
        required = [choices for choices in needs if choices and not set(choices) & set(optional)]
        folders = sorted({*storage.in_parallel(_folder_of, paths, paths[0])}, key=len, reverse=True)
        return cls(folders, columns, required)

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        binary = {name for extension, name in self.columns.items() if extension not in _TEXTS}
        names = dict.fromkeys(self.columns.values())
        return [
            ("stem", pa.string()),
            *((n, pa.binary() if n in binary else pa.string()) for n in names),
        ]

    def column_of(self, file: InputFile) -> str:
        return self.columns[_extension(file)]

    def groups(self, files: Sequence[InputFile]) -> list[Group]:
        stems = defaultdict(list)
        for file in (file for file in files if _extension(file) in self.columns):
            folder = next((folder for folder in self.folders if file.name.startswith(folder)), "")
            stems[posixpath.splitext(file.name.removeprefix(folder))[0]].append(file)
        return [Group(stem, tuple(files_of_stem)) for stem, files_of_stem in sorted(stems.items())]

    def check(self, group: Group) -> None:
        present: dict[str, InputFile] = {}
        for file in group.files:
            if (other := present.setdefault(self.column_of(file), file)) is not file:
                reason = f"{other.name} has the same stem. Rename one, or raise max_bad_rows."
                raise DataError(reason, file=file.name, column=self.column_of(file))
        for names in (choices for choices in self.required if not present.keys() & set(choices)):
            endings = " or ".join(
                f".{extension}" for extension, name in self.columns.items() if name in names
            )
            raise DataError(
                f"no {endings} file has the stem '{group.stem}'. Add one, list the column in "
                "`optional`, or raise max_bad_rows. `members` chooses the extensions to read.",
                file=group.files[0].name,
                column=names[0],
            )

    def value(self, file: InputFile, content: bytes) -> str | bytes:
        if dict(self.fields)[self.column_of(file)] == pa.binary():
            return content
        encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        try:
            return io.TextIOWrapper(io.BytesIO(content), encoding).read()
        except UnicodeDecodeError as wrong:
            reason = "the text is not UTF-8. Save it as UTF-8, or raise max_bad_rows."
            raise DataError(reason, file=file.name, offset=wrong.start) from None
