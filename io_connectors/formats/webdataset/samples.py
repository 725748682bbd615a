"""The samples of a tar stream. Python's reader takes a damaged header for the end; this does
not."""

from __future__ import annotations

import tarfile
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from recordmill.contracts import Context
from recordmill.errors import DataError

_MOST_HEADER_BYTES = 1 << 20


@dataclass
class Sample:
    key: str
    offset: int
    members: dict[str, bytes | None] = field(default_factory=dict)
    """By extension. None for those that were not wanted."""
    problem: str = ""


class _DamageError(Exception):
    pass


class _Ending:
    """tarfile skips a member by reading all that it claims, and does not stop at the file's end."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._has_ended = stream, False

    def read(self, size: int) -> bytes:
        if self._has_ended:
            raise _DamageError("unexpected end of data")
        content = self._stream.read(size)
        self._has_ended = not content
        return content


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            member = super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.is_ended = archive.has_restarted = True
            raise
        except tarfile.EmptyHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as damage:
            raise _DamageError(damage) from None
        archive.is_ended = False
        return member

    def _proc_member(self, archive: Any) -> Any:
        # A long name or a list of attributes is read whole.
        if self.type in b"LKxgX" and self.size > _MOST_HEADER_BYTES:
            raise _DamageError(f"a header has {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def samples_in(
    stream: BinaryIO,
    file: str | None,
    start: int,
    size: int | None,
    wanted: Container[str],
    max_bytes: int,
    context: Context,
) -> Iterator[Sample]:
    """The stream stands at byte `start`. With no `size`, it must end as a tar file does."""
    sample, offset = None, 0
    ending: Any = _Ending(stream)
    try:
        # Zeros are passed over, so that files that were joined end to end are read whole.
        with tarfile.open(
            None, "r|", ending, tarinfo=_Header, ignore_zeros=True, encoding="utf-8"
        ) as archive:
            # Opening reads the first member, or else the whole of an empty archive.
            has_members = archive.firstmember is not None  # type: ignore[attr-defined]
            while (
                has_members
                and (member := archive.next())
                and (size is None or member.offset < size)
            ):
                archive.members.clear()  # type: ignore[attr-defined]
                offset = member.offset
                if not (name := _name_of(member, file, context)):
                    continue
                if vars(archive).pop("has_restarted", False) or not sample or sample.key != name[0]:
                    yield from filter(None, [sample])
                    sample = Sample(name[0], start + offset)
                _add(sample, name[1], archive, member, name[1] in wanted, max_bytes)
            if size is None and not getattr(archive, "is_ended", False):
                raise _DamageError("it has no end mark")
    except (_DamageError, tarfile.TarError) as damage:
        reason = (
            f"this is no tar file, or it is cut short or damaged ({damage}). Copy it again, or "
            "keep the earlier samples with `max_bad_rows`."
        )
        context.reject(DataError(reason, file=file, offset=start + offset))
        return
    if sample:
        yield sample


def _name_of(member: tarfile.TarInfo, file: str | None, context: Context) -> tuple[str, str] | None:
    folder, slash, name = member.name.rpartition("/")
    stem, _, extension = name.partition(".")
    top = member.name.partition("/")[0]
    if member.isdir() or not stem or (top.startswith("__") and top.endswith(("__", "MACOSX"))):
        return None
    if not (extension and (member.isreg() or member.islnk() or member.issym())):
        context.warn(
            f"{file}: {{count}} member(s) have no extension or are no file, and were not read."
        )
        return None
    return folder + slash + stem, extension.lower()


def _add(
    sample: Sample,
    extension: str,
    archive: Any,
    member: tarfile.TarInfo,
    is_wanted: bool,
    max_bytes: int,
) -> None:
    if not member.name.isascii() and any(
        "\ud800" <= character <= "\udfff" for character in member.name
    ):
        sample.problem = "its name is not UTF-8"
        return
    if extension in sample.members:
        sample.problem = f"it has two members .{extension}"
    elif is_wanted and not member.isreg():
        sample.problem = (
            f"its .{extension} is a link, which holds no content. Make the file again with "
            "`tar --dereference --hard-dereference`"
        )
    elif is_wanted and member.size > max_bytes:
        sample.problem = f"its .{extension} has more than `max_member_bytes` ({max_bytes:,})"
    sample.members[extension] = (
        archive.extractfile(member).read() if is_wanted and not sample.problem else None
    )
