"""`read_jsonl`: plans splits from a sample, and checks the plan as it reads them."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import itertools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar

import numpy as np
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.json_values._spans import Value
from recordmill.io_connectors.codecs.json_values.decoding import Decoder, Guess
from recordmill.io_connectors.codecs.json_values.shape import Shape
from recordmill.io_connectors.codecs.json_values.shredding import Shredder
from recordmill.io_connectors.codecs.json_values.spelling import has_several_forms, spelling_of
from recordmill.io_connectors.codecs.text_lines import Encoding, SizeLimit, seek_line
from recordmill.io_connectors.codecs.transcoding import as_utf8, byte_ranges
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.datasets.manifest import Manifest
from recordmill.io_connectors.formats.jsonl.items import item_blocks, starts_as_array
from recordmill.io_connectors.formats.jsonl.lines import Block, blocks
from recordmill.io_connectors.formats.jsonl.planning import plan_columns, whole_table_in_one
from recordmill.io_connectors.storage.compression import Codec
from recordmill.schema import DeclaredSchema, parse_schema, with_declared
from recordmill.source_protocols import Lines, NumbersLines

_SAMPLE_FILES = 64
# Sparse records make far more cells than bytes, so a batch is capped by its cells too.
_BATCH_CELLS = 2 << 20


@dataclass(frozen=True, kw_only=True)
class JsonlSplit(FileSplit):
    first_line: int | None
    """None until a survey has counted the lines before it."""
    guess: Guess | None = None


@dataclass
class _Findings:
    shape: Shape
    next_line: int
    size: int = 0


class JsonlSource(FileSource, NumbersLines):
    """Reads one JSON object a line. Types not in `schema` are inferred from all rows."""

    _wire_name = "JsonlSource"
    format: ClassVar[str] = "jsonl"
    _infers_types: ClassVar[bool] = True

    declared: DeclaredSchema | None = pydantic.Field(default=None, alias="schema")
    """Types by key, or by path as in `messages[].tool_calls`. Others are inferred."""
    encoding: Encoding = "utf-8"
    """Any encoding that Python knows, such as `utf-16` or `cp1252`."""
    max_line_bytes: SizeLimit = 64 << 20
    """The longest line, or item of an array. At most 512 MiB."""
    max_depth: int = pydantic.Field(default=32, ge=1, le=60)
    """How deeply objects and arrays may nest. At most 60."""

    @property
    def _reads_by_index(self) -> bool:
        return True

    def plan_files(self, listing: Listing) -> SourcePlan:
        codecs = storage.in_parallel(self.codec_of, listing.files, self.path[0])
        size = self.split_size(listing)
        splits = [
            JsonlSplit(
                input=file,
                file=file.name,
                codec=codec,
                start=start,
                end=end,
                size=(end or self.content_size(file, codec)) - start,
                first_line=None if start else 1,
            )
            for file, codec in zip(listing.files, codecs, strict=True)
            for start, end in self._ranges(file, codec, size)
        ]
        firsts = [split for split in splits if not split.start]
        lines_unknown = len(firsts) < len(splits)
        if listing.manifest:
            schema = self._stored_schema(listing.manifest)
            return SourcePlan(schema=schema, splits=splits, inputs={}, guessed=lines_unknown)

        shape, budget, sampled = Shape(), resources.sizes().type_sample, 0
        for split in firsts:
            # A guess needs at least one column, however much is blank at the start.
            if (budget <= 0 or sampled >= _SAMPLE_FILES) and shape.has_keys:
                break
            findings = self._survey(
                dataclasses.replace(split, end=None), budget, not shape.has_keys
            )
            shape.absorb(findings.shape, 0)
            budget, sampled = budget - findings.size, sampled + 1
        complete = not shape.has_keys or (budget > 0 and sampled == len(firsts))
        plan = self._decide(shape, splits, complete)
        doubt = shape.keys and len(firsts) == 1 and not self.declared and whole_table_in_one(shape)
        if doubt and self._is_one_line(firsts[0]):
            raise doubt
        return dataclasses.replace(
            plan, guessed=bool(plan.splits) and (plan.guessed or lines_unknown)
        )

    def _is_one_line(self, split: JsonlSplit) -> bool:
        with contextlib.closing(self._blocks(dataclasses.replace(split, end=None))) as read:
            # An array's one item is a record, whatever it holds.
            counts = (len(block.records) if block.numbers is None else 2 for block in read)
            return all(total <= 1 for total in itertools.accumulate(counts))

    def _revision(self, *schemas: pa.Schema) -> int:
        # Revision 1 gave json for a scalar that was spelt in several ways.
        spellings = (spelling_of(field) for field in schemas[0])
        return 2 if any(map(has_several_forms, spellings)) else 1

    def _ranges(self, file: InputFile, codec: Codec, size: int) -> list[tuple[int, int | None]]:
        ranges = byte_ranges(file, codec, self.encoding, size)
        return ranges if len(ranges) == 1 or self._can_cut(file) else [(0, None)]

    def _can_cut(self, file: InputFile) -> bool:
        head = storage.read_bytes(file.path, 0, min(resources.sizes().json_head, file.size))
        return not starts_as_array(head)

    def _stored_schema(self, manifest: Manifest) -> pa.Schema:
        try:
            stored = base64.b64decode(manifest.options["arrow_schema"])
            schema = pa.ipc.read_schema(pa.py_buffer(stored))
        except (KeyError, TypeError, ValueError, OSError):
            raise DataError("the manifest's schema is damaged.", file=self.path[0]) from None
        return with_declared(schema, self._declared_types())

    def _declared_types(self) -> dict[str, pa.DataType]:
        return {field.name: field.type for field in parse_schema(self.declared or {})}

    def _decide(self, shape: Shape, splits: Sequence[Any], complete: bool) -> SourcePlan:
        plan, guess = plan_columns(shape, self._declared_types(), complete)
        if splits and not plan.schema.names:
            return dataclasses.replace(plan, warnings=[f"{splits[0].file} is empty."])
        splits = [dataclasses.replace(split, guess=guess) for split in splits]
        return dataclasses.replace(plan, splits=splits)

    def _blocks(self, split: JsonlSplit, shredder: Shredder | None = None) -> Generator[Block]:
        with open_input(split.input, split.codec) as stored:
            stream = as_utf8(stored, self.encoding, split.input.name)
            if not split.start:
                yield from self._from_start(stream, split, shredder)
                return
            start = seek_line(stream, split.start, split.end)
            limit, line = None if split.end is None else split.end - start, split.first_line or 0
            limits = self.max_line_bytes, self.max_depth
            yield from blocks(stream, b"", line, limit, *limits, shredder)

    def _from_start(
        self, stream: BinaryIO, split: JsonlSplit, shredder: Shredder | None
    ) -> Iterator[Block]:
        head = stream.read(resources.sizes().json_head)
        limits = self.max_line_bytes, self.max_depth
        if starts_as_array(head):
            return item_blocks(stream, head, split.input.name, None, *limits)
        return blocks(stream, head, 1, split.end, *limits, shredder)

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        step = max(1, _BATCH_CELLS // max(1, sum(map(_leaves, schema.types))))
        reported = 0
        shredder = Shredder(schema, split.guess, self.max_line_bytes, self.max_depth, step)
        for block in self._blocks(split, shredder):
            if block.batch is not None and block.batch.num_rows:
                yield block.batch
            bad_rows = list(block.bad_rows)
            for first in range(0, len(block.records), step):
                decoder = Decoder(block.data, split.guess)
                batch = decoder.batch(block.records[first : first + step], schema)
                bad_rows += [block.bad_row(first + n, *why) for n, why in decoder.problems.items()]
                if batch.num_rows:
                    yield batch
            for bad in sorted(bad_rows, key=lambda bad: (bad.line, bad.record or 0)):
                if split.first_line is None:
                    raise WrongGuessError("a row is bad, and only a survey can tell its line")
                if bad.fatal:
                    raise bad.error(split.input.name)
                context.reject(bad.error(split.input.name), bad.content)
            advance = min(block.size, split.size - reported)
            context.advance(advance)
            reported += advance
            del block
        context.advance(split.size - reported)

    def lines_of(self, split: Any, line: int) -> Lines:
        line = split.first_line or line
        starts, numbers = [np.empty(0, np.int64)], []
        for block in self._blocks(dataclasses.replace(split, first_line=line)):
            starts.append(block.lines)
            numbers += [] if block.numbers is None else [block.numbers]
            line = block.next_line
        return Lines(np.concatenate(starts), line, np.concatenate(numbers) if numbers else None)

    def survey_split(self, split: Any) -> Any:
        return self._survey(split, None, False)

    def _survey(self, split: JsonlSplit, budget: int | None, needs_key: bool) -> _Findings:
        findings = _Findings(Shape(), split.first_line or 0)
        ignored = frozenset(self._declared_types())
        for block in self._blocks(split):
            for bad in block.bad_rows if split.first_line else ():
                if bad.fatal or not self.max_bad_rows:
                    raise bad.error(split.input.name)
            for bad in block.bad_rows[:1]:
                findings.shape.firsts.setdefault(Value.INVALID, (split.input.name, bad.line))
            findings.shape.observe(
                block.data, block.records, block.lines, split.input.name, ignored
            )
            findings.size, findings.next_line = findings.size + block.size, block.next_line
            if (
                budget is not None
                and findings.size >= budget
                and (findings.shape.has_keys or not needs_key)
            ):
                break
        return findings

    def revise_files(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        shape, splits, line = Shape(), [], 1
        for split, survey in zip(plan.splits, findings, strict=True):
            assert isinstance(split, JsonlSplit)
            before = 0 if split.first_line else line
            splits.append(dataclasses.replace(split, first_line=split.first_line or line))
            shape.absorb(survey.shape, before)
            line = survey.next_line + before
        if splits[0].guess is None:
            return dataclasses.replace(plan, splits=splits, guessed=False)
        return self._decide(shape, splits, complete=True)


def _leaves(kind: pa.DataType) -> int:
    return max(1, sum(_leaves(kind.field(index).type) for index in range(kind.num_fields)))
