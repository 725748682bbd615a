"""`read_warc`: guesses where records begin, and checks that neighbouring splits meet."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.text_lines import SizeLimit
from recordmill.io_connectors.codecs.transcoding import byte_ranges
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.formats.warc import framing
from recordmill.io_connectors.formats.warc.framing import Damage, Layout, Record
from recordmill.options import require_extra
from recordmill.source_protocols import LocatesRows, Numbered, NumbersRows

if TYPE_CHECKING:
    from recordmill.io_connectors.formats.warc.pages import Page

_COLUMNS = {b"response": "html", b"conversion": "text"}
_BOOKKEEPING = (b"request", b"metadata", b"warcinfo")
_OTHER_TYPES = (*_COLUMNS, b"revisit", b"resource", b"continuation")
_SAMPLE_RECORDS = 100
_HEADERS = [
    ("id", pa.string()),
    ("url", pa.string()),
    ("date", pa.timestamp("us", "UTC")),
    ("content_type", pa.string()),
]


@dataclass(frozen=True, kw_only=True)
class WarcSplit(FileSplit):
    layout: Layout
    page_type: bytes
    """The `WARC-Type` of the records that are rows."""
    is_checked: bool = False
    """Whether a survey has shown that it meets its neighbours."""

    @property
    def is_speculative(self) -> bool:
        """Whether it may start inside a record."""
        return self.start > 0 and not self.is_checked


class _Span(NamedTuple):
    start: int
    stop: int
    """Where the record after its last begins."""


class WarcSource(FileSource, NumbersRows, LocatesRows):
    """Reads the pages of a crawl: `html` from WARC files, or `text` from WET files."""

    _wire_name = "WarcSource"
    format: ClassVar[str] = "warc"

    max_page_bytes: SizeLimit = 32 << 20
    """A larger page, stored or decoded, is a bad row. At most 512 MiB."""

    @pydantic.model_validator(mode="after")
    def _has_libraries(self) -> Self:
        require_extra("crawl", "fastwarc", "resiliparse")
        return self

    def plan_files(self, listing: Listing) -> SourcePlan:
        files = [file for file in listing.files if file.size]
        wholes = storage.in_parallel(self._whole, files, self.path[0])
        by_type = {whole.page_type: whole.file for whole in reversed(wholes) if whole.page_type}
        if len(by_type) > 1:
            raise DataError(
                f"this holds extracted text, but {by_type[b'response']} holds responses. Read one "
                "kind, with a `path` such as '*.warc.gz' or '*.wet.gz'.",
                file=by_type[b"conversion"],
            )
        page_type, size = next(iter(by_type), b"response"), self.split_size(listing)
        splits = [
            dataclasses.replace(split, page_type=page_type)
            for whole in wholes
            for split in _cut(whole, size)
        ]
        return SourcePlan(
            schema=pa.schema([*_HEADERS, (_COLUMNS[page_type], pa.string())]),
            splits=splits,
            inputs={},
            guessed=len(splits) > len(files),
            warnings=[f"{file.name} is empty." for file in listing.files if not file.size][:1],
        )

    def _whole(self, file: InputFile) -> WarcSplit:
        """All of a file. It has no `page_type` if no page is near its start."""
        codec = self.codec_of(file)
        layout: Layout = "stream"
        if codec in ("none", "gzip") and not storage.lacks_ranges(file.path):
            with open_input(file, "none", hops=True) as stream:
                if codec == "none" or framing.gzips_each_record(stream):
                    layout = "plain" if codec == "none" else "members"
        size = self.content_size(file, codec)
        whole = WarcSplit(
            input=file, file=file.name, codec=codec, size=size, layout=layout, page_type=b""
        )
        with contextlib.closing(self._records(whole, hops=True)) as records:
            for number, record in enumerate(itertools.islice(records, _SAMPLE_RECORDS)):
                if isinstance(record, Damage):
                    if not (number or self.max_bad_rows):
                        raise _damage_error(record, whole)
                elif record.type in _COLUMNS:
                    return dataclasses.replace(whole, page_type=record.type)
        return whole

    def _records(
        self, split: WarcSplit, hops: bool = False
    ) -> Generator[Record | Damage, None, _Span]:
        # Where reading goes on after damage depends on the limit, so a count needs it too.
        size, limit = split.input.size, self.max_page_bytes + framing.HEADER_BYTES
        if split.layout == "stream":
            with open_input(split.input, split.codec) as stream:
                yield from framing.streamed(stream, limit)
            return _Span(0, size)
        with open_input(split.input, "none", hops) as stream:
            end = split.end or size
            start = split.start and framing.next_start(stream, split.layout, split.start, end)
            records = framing.Records(stream, split.layout, start, end, size, limit)
            yield from records
            must_meet = start < end < size and not split.is_checked
            if must_meet and records.position != framing.next_start(
                stream, split.layout, end, size
            ):
                raise WrongGuessError("two splits disagree on where they meet")
        return _Span(start, records.position)

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        return (batch for batch, _ in self.read_numbered(split, schema, context))

    def read_numbered(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[Numbered]:
        from recordmill.io_connectors.formats.warc.pages import BadPageError, page_of

        pages: list[Page] = []
        numbers: list[int] = []
        left_out: Counter[str] = Counter()
        held = reported = 0
        batch_bytes = resources.sizes().batch
        for number, record in enumerate(self._records(split), 1):
            if isinstance(record, Damage):
                if split.is_speculative:
                    raise WrongGuessError("a record looks damaged, and the split may start in one")
                if record.hides_records:
                    raise _damage_error(record, split)
                context.reject(_damage_error(record, split))
            elif record.type == split.page_type:
                try:
                    page = page_of(record, self.max_page_bytes)
                except BadPageError as bad:
                    self._reject(str(bad), record, split, context)
                    continue
                if isinstance(page, str):
                    left_out[page] += 1
                    continue
                pages.append(page)
                numbers.append(number)
                held += len(page.content) + 256
                if held >= batch_bytes:
                    yield _batch(pages, schema), np.array(numbers, np.int64)
                    step = min(held, split.size - reported)
                    context.advance(step)
                    pages, numbers, held, reported = [], [], 0, reported + step
            elif record.type not in _BOOKKEEPING:
                name = record.type.decode() if record.type in _OTHER_TYPES else "unknown"
                left_out[f"{name} records"] += 1
        if pages:
            yield _batch(pages, schema), np.array(numbers, np.int64)
        for what, count in sorted(left_out.items()):
            context.warn(f"Left out {what}: {{count}}.", count)
        context.advance(split.size - reported)

    def _reject(self, reason: str, record: Record, split: WarcSplit, context: Context) -> None:
        if split.is_speculative and not self.max_bad_rows:
            raise WrongGuessError("a page is bad, and it may lie inside another record")
        reason += ". To leave such pages out, set `max_bad_rows`."
        context.reject(DataError(reason, file=split.file, offset=record.offset), record.data)

    def offset_of(self, split: Any, row: int) -> int | None:
        from recordmill.io_connectors.formats.warc.pages import BadPageError, page_of

        def is_row(record: Record | Damage) -> bool:
            if isinstance(record, Damage) or record.type != split.page_type:
                return False
            with contextlib.suppress(BadPageError):
                return not isinstance(page_of(record, self.max_page_bytes), str)
            return False

        with contextlib.closing(self._records(split)) as records:
            found = next(itertools.islice(filter(is_row, records), row, None), None)
        return None if found is None else found.offset

    def count_numbers(self, split: Any) -> int:
        return sum(1 for _ in self._records(split))

    def survey_split(self, split: Any) -> _Span:
        records = self._records(dataclasses.replace(split, is_checked=True))
        while not split.is_whole_file:
            try:
                next(records)
            except StopIteration as ended:
                return _Span(*ended.value)
        return _Span(0, split.input.size)

    def revise_files(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        """A split that does not start where the last one stopped is joined to it."""
        splits: list[WarcSplit] = []
        stop: int | None = 0
        last = 0
        for planned, span in zip(plan.splits, findings, strict=True):
            assert isinstance(planned, WarcSplit)
            split = dataclasses.replace(planned, is_checked=True)
            end = split.end or split.input.size
            is_passed = stop is not None and stop >= end
            if not split.start or stop == span.start < end:
                last, stop = len(splits), span.stop
                splits.append(split)
            elif is_passed and span.start == end:
                # It is empty, but rows' ids go by the number of their split.
                splits.append(split)
            else:
                size = sum(one.size for one in splits[last:]) + split.size
                splits[last:] = [dataclasses.replace(splits[last], end=split.end, size=size)]
                stop = stop if is_passed else None
        return dataclasses.replace(plan, splits=splits, guessed=False)


def _cut(whole: WarcSplit, size: int) -> Iterator[WarcSplit]:
    if whole.layout == "stream":
        yield whole
        return
    ratio = whole.size // whole.input.size
    for start, end in byte_ranges(whole.input, "none", "utf-8", max(1, size // ratio)):
        stored = (end or whole.input.size) - start
        yield dataclasses.replace(whole, start=start, end=end, size=stored * ratio)


def _damage_error(damage: Damage, split: WarcSplit) -> DataError:
    advice = "" if damage.hides_records else ", or set `max_bad_rows` to go on"
    reason = f"{damage.reason}. Copy the file again{advice}."
    return DataError(reason, file=split.file, offset=damage.offset)


def _batch(pages: Sequence[Page], schema: pa.Schema) -> pa.RecordBatch:
    *headers, contents = zip(*pages, strict=True)
    by_name = {name: values for (name, _), values in zip(_HEADERS, headers, strict=True)}
    columns = [
        pa.array(by_name[field.name], field.type)
        if field.name in by_name
        else pa.array(contents, pa.binary()).view(field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
