"""`read_csv`: plans splits from a sample, and checks the plan as it reads them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.cell_inference import Evidence
from recordmill.io_connectors.codecs.text_lines import BadRow
from recordmill.io_connectors.codecs.transcoding import byte_ranges
from recordmill.io_connectors.datasets.file_source import FileSplit
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.formats.csv import totals
from recordmill.io_connectors.formats.csv.batch_maker import BatchMaker
from recordmill.io_connectors.formats.csv.blocks import Block
from recordmill.io_connectors.formats.csv.layout import Layout
from recordmill.io_connectors.formats.csv.opened import open_table
from recordmill.io_connectors.formats.csv.options import CsvOptions
from recordmill.io_connectors.formats.csv.records import Scanner, all_cells, row_texts
from recordmill.io_connectors.formats.csv.table import Table
from recordmill.io_connectors.formats.csv.tiny_files import read_together
from recordmill.io_connectors.formats.csv.written import table_from_manifest
from recordmill.io_connectors.storage.compression import Codec
from recordmill.source_protocols import Lines, NumbersLines, ReadsSplitsTogether

_SAMPLE_FILES = 64


@dataclass(frozen=True, kw_only=True)
class CsvSplit(FileSplit):
    table: Table
    first_line: int | None = None
    """Set by a survey, which also moves `start` to where a record truly starts.

    The first split of a file then has 0, since its layout gives the line.
    """

    @property
    def is_speculative(self) -> bool:
        """Whether it may start inside a quoted cell."""
        return self.start > 0 and self.first_line is None


@dataclass
class _Stretch:
    """The records of a split, and where they turned out to lie."""

    layout: Layout | None = None
    blocks: Iterator[Block] = field(default_factory=lambda: iter(()))
    start: int = 0
    end: int | None = None
    first_line: int = 0


@dataclass
class _Findings:
    start: int
    stop: int
    next_line: int
    """Counted from the split's own start if that was speculative."""
    evidence: dict[str, Evidence] = field(default_factory=dict)
    whole: bool = True


class CsvSource(CsvOptions, ReadsSplitsTogether, NumbersLines):
    """Reads delimited text. Types that `schema` does not give are inferred from all rows."""

    _wire_name = "CsvSource"

    def _revision(self, *schemas: pa.Schema) -> int:
        # Totals, joined rows and a first row of data were read as they stood.
        return 2

    @property
    def _reads_by_index(self) -> bool:
        return True

    def plan_files(self, listing: Listing) -> SourcePlan:
        codecs = storage.in_parallel(self.codec_of, listing.files, self.path[0])
        files = list(zip(listing.files, codecs, strict=True))
        table = self._table(files, listing)
        if table is None:
            warnings = [f"{files[0][0].name} is empty."] if files else []
            return SourcePlan(schema=self.declared_schema, splits=[], inputs={}, warnings=warnings)

        evidence: dict[str, Evidence] = {}
        budget, complete = resources.sizes().type_sample, len(files) <= _SAMPLE_FILES
        for file, codec in files[:_SAMPLE_FILES] if table.undecided() else ():
            if budget <= 0:
                complete = False
                break
            whole = CsvSplit(input=file, codec=codec, size=0, table=table)
            findings = self._survey(whole, budget)
            _absorb(evidence, findings, 0)
            budget, complete = budget - findings.stop, complete and findings.whole
        table, schema, warnings = table.decide(
            evidence, self.decimal, complete or not table.undecided()
        )

        size = self.split_size(listing)
        splits = [split for file, codec in files for split in self._cut(file, codec, size, table)]
        guessed = table.guessed or len(splits) > len(files)
        return SourcePlan(
            schema=schema, splits=splits, inputs={}, guessed=guessed, warnings=warnings
        )

    def _table(self, files: list[tuple[InputFile, Codec]], listing: Listing) -> Table | None:
        if listing.manifest:
            return table_from_manifest(listing.manifest, self)
        for file, codec in files:
            with open_table(file, codec, self, None) as opened:
                if opened.layout:
                    return Table.of(opened.layout, self)
        return None

    def _cut(self, file: InputFile, codec: Codec, size: int, table: Table) -> Iterator[CsvSplit]:
        for start, end in byte_ranges(file, codec, self.encoding, size):
            yield CsvSplit(
                input=file,
                file=file.name,
                codec=codec,
                start=start,
                end=end,
                size=(end or self.content_size(file, codec)) - start,
                rows=None if start or end or self.max_bad_rows else file.rows,
                table=table,
            )

    @contextlib.contextmanager
    def _open(
        self, split: CsvSplit, limit: int | None = None, wanted_bytes: int = 0
    ) -> Iterator[_Stretch]:
        with open_table(split.input, split.codec, self, split.table.layout) as opened:
            layout, stream, held = opened.layout, opened.stream, opened.held
            if layout is None:
                yield _Stretch()
                return
            scanner, top = Scanner(layout, self, wanted_bytes), len(layout.preamble)

            def boundary(offset: int) -> int:
                return top if offset <= top else scanner.likely_boundary(stream, offset)

            start, end = max(split.start, top), split.end
            if not split.is_whole_file:
                if split.is_speculative:
                    start = boundary(split.start)
                if end is not None:
                    end = boundary(end)
                    limit = end - start
                stream.seek(start)
                held = b""
            line = split.first_line or (0 if split.start else layout.first_line)
            unread = split.input.size - start - len(held) + 1 if split.codec == "none" else 0
            blocks = (
                self._without_totals(block, layout, split) if block.footer_rows else block
                for block in scanner.blocks(stream, held, line, limit, unread)
            )
            yield _Stretch(layout, blocks, start, end, line)

    def _without_totals(self, block: Block, layout: Layout, split: CsvSplit) -> Block:
        kept = block.rows - block.footer_rows
        if not self.total_row:
            (row,) = row_texts(block.part(kept, kept + 1), layout)
            above = self._columns_above(split, block.footer_rows)
            try:
                if not totals.are_totals(row, above, split.input.name, int(block.lines[kept])):
                    return block
            except DataError as doubt:
                if not split.is_speculative:
                    raise
                unplaced = BadRow(0, doubt.reason, b"", fatal=True)
                return dataclasses.replace(block, bad_rows=[unplaced])
        return dataclasses.replace(block.part(0, kept), lost_totals=True)

    def _columns_above(self, split: CsvSplit, footer_rows: int) -> Iterator[list[pa.Array]]:
        """Reads the split's whole file again, up to its footer."""
        whole = dataclasses.replace(split, start=0, end=None, first_line=None)
        with self.model_copy(update={"total_row": False})._open(whole) as stretch:
            assert stretch.layout
            blocks = itertools.chain((block for block in stretch.blocks if block.rows), [None])
            for block, following in itertools.pairwise(blocks):
                assert block
                if (stop := block.rows if following else block.rows - footer_rows) > 0:
                    yield all_cells(block.part(0, stop), stretch.layout)

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        file, reported = split.input.name, 0
        # Only a pipeline's context knows of steps that would join the batches anyway.
        with self._open(split, wanted_bytes=getattr(context, "wanted_bytes", 0)) as stretch:
            if (layout := stretch.layout) is None:
                context.warn("{count} file(s) are empty.")
                return
            if layout.title_lines and not split.start:
                context.warn(
                    f"Took line {layout.title_lines + 1} for the header of {{count}} file(s), and "
                    "skipped the title above it. `skip_rows` overrules this."
                )
            maker, position = BatchMaker(split.table, layout, schema, file), stretch.start
            for block in stretch.blocks:
                position += block.size
                if stretch.end is not None and position > stretch.end and split.first_line is None:
                    raise WrongGuessError("a split ends inside a quoted cell")
                batch, unfit = maker.batch(block) if block.rows else (None, [])
                _report(split, layout, block, unfit, context)
                if batch is not None and batch.num_rows:
                    yield batch
                step = min(block.size, split.size - reported)
                context.advance(step)
                reported += step
            if stretch.end is not None and position != stretch.end and split.first_line is None:
                raise WrongGuessError("two splits disagree on where they meet")
            maker.finish()
        context.advance(split.size - reported)

    def read_together(
        self, splits: Sequence[Any], schema: pa.Schema
    ) -> tuple[pa.RecordBatch, Sequence[int]] | None:
        is_plain = self.encoding == "utf-8" and all(split.input.rows is None for split in splits)
        if not is_plain or splits[0].table.layout.verbatim:
            return None
        contents = self._contents(splits, schema)
        return read_together(contents, splits[0].table, self, schema) if contents else None

    def lines_of(self, split: Any, line: int) -> Lines:
        with self._open(split) as stretch:
            before = line if split.is_speculative else 0
            lines = [block.lines + before for block in stretch.blocks]
            lines = lines or [np.array([stretch.first_line + before])]
        return Lines(np.concatenate([own[:-1] for own in lines]), int(lines[-1][-1]))

    def survey_split(self, split: Any) -> Any:
        return self._survey(split, None)

    def _survey(self, split: CsvSplit, limit: int | None) -> _Findings:
        with self._open(split, limit) as stretch:
            findings = _Findings(stretch.start, stretch.start, stretch.first_line)
            for block in stretch.blocks:
                assert stretch.layout
                for bad in block.bad_rows:
                    if split.is_speculative and bad.fatal:
                        return _Findings(-1, -1, 0)
                    # Without this, a wrong delimiter or quote would show as a wrong type.
                    if bad.fatal or not (split.is_speculative or self.max_bad_rows):
                        raise bad.error(split.input.name)
                split.table.observe(block, stretch.layout, split.input.name, findings.evidence)
                findings.stop, findings.next_line = findings.stop + block.size, int(block.lines[-1])
            findings.whole = limit is None or findings.stop - findings.start < limit
        return findings

    def revise_files(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        evidence: dict[str, Evidence] = {}
        splits: list[CsvSplit] = []
        position = line = 0
        for planned, survey in zip(plan.splits, findings, strict=True):
            assert isinstance(planned, CsvSplit)
            split, lines_before = planned, 0
            if planned.start:
                split = dataclasses.replace(planned, start=position or 1, first_line=line or 1)
                if survey.start == position and planned.is_speculative:
                    lines_before = line
                else:
                    # Rare: it began inside a quoted cell. Now its true start is known.
                    survey = self._survey(split, None)
            elif not planned.is_whole_file:
                split = dataclasses.replace(planned, first_line=0)
            _absorb(evidence, survey, lines_before)
            position, line = survey.stop, survey.next_line + lines_before
            splits.append(split)
        table, schema, warnings = splits[0].table.decide(evidence, self.decimal, complete=True)
        splits = [dataclasses.replace(split, table=table) for split in splits]
        return SourcePlan(schema=schema, splits=splits, inputs={}, warnings=warnings)


def _absorb(evidence: dict[str, Evidence], findings: _Findings, lines_before: int) -> None:
    for name, column in findings.evidence.items():
        evidence.setdefault(name, Evidence()).absorb(column, lines_before)


def _report(
    split: CsvSplit, layout: Layout, block: Block, unfit: list[BadRow], context: Context
) -> None:
    for bad in sorted(block.bad_rows + unfit, key=lambda bad: bad.line):
        if split.is_speculative:
            raise WrongGuessError("a row looks bad, and only a survey can tell its line")
        if bad.fatal:
            raise bad.error(split.input.name)
        content, delimiter = bad.content, layout.delimiter.encode()
        if delimiter not in content:
            content = content.replace(layout.cell_end.encode(), delimiter)
        context.reject(bad.error(split.input.name), content)
    if block.valueless_rows:
        context.warn("Skipped {count} row(s) that hold no value.", block.valueless_rows)
    if block.repeated_headers:
        context.warn("Skipped {count} row(s) that repeat the header.", block.repeated_headers)
    if block.lost_totals:
        context.warn(totals.LEFT_OUT)
