"""Where in its file each row stands: for the columns of `origin`, and for a trace."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.contracts import Context, Source, SourcePlan, Split
from recordmill.errors import ConfigError, DataError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.source_protocols import Numbered, NumbersLines, NumbersRows


@dataclass(frozen=True)
class Placement:
    """What a split needs in order to give the columns of `origin`."""

    stand_in: pa.Schema
    """A stored column, to count the rows by where no other is wanted."""
    before: int | None
    """The lines or records of its file that precede it. None until a survey has told."""
    counts_next: bool = False
    """Whether the format's own guesses are settled, so that the next survey only counts."""


class Places(NamedTuple):
    numbers: dict[str, NDArray[np.int64]]
    """The `line`, the `record` or both, of each sound row. They count from 1."""
    after: int
    """As `before`, for the file's next split."""


class Rejects(Context):
    def __init__(self) -> None:
        self.errors: list[DataError] = []

    def reject(self, error: DataError, content: bytes = b"") -> None:
        self.errors.append(error)


def unit_of(source: Source) -> str:
    return source.unit if isinstance(source, NumbersLines | NumbersRows) else "record"


def places_in(source: Source, split: Split, schema: pa.Schema, before: int) -> Places:
    """Which rows are sound depends on the columns that are parsed, which `schema` has."""
    if isinstance(source, NumbersLines):
        return _lines(source, split, schema, before)
    if isinstance(source, NumbersRows):
        numbers = [own for _, own in source.read_numbered(split, schema, Rejects())]
        joined = np.concatenate([np.empty(0, np.int64), *numbers]) + before
        return Places({source.unit: joined}, before + source.count_numbers(split))
    return _records(source, split, schema, before)


def _lines(source: Any, split: Split, schema: pa.Schema, before: int) -> Places:
    lines, rejects = source.lines_of(split, before + 1), Rejects()
    columns = {"line": lines.starts}
    if lines.records is not None:
        columns["record"] = lines.records
    if source.reject_budget:
        sum(map(len, source.read(split, schema, rejects)))
        key = "record" if "record" in columns else "line"
        is_sound = ~np.isin(columns[key], [getattr(error, key) or 0 for error in rejects.errors])
        columns = {kind: numbers[is_sound] for kind, numbers in columns.items()}
    return Places(columns, lines.next_line - 1)


def _records(source: Source, split: Split, schema: pa.Schema, before: int) -> Places:
    count, bad = _count(source, split, schema, before)
    numbers = np.arange(before + 1, before + count + 1)
    return Places({"record": numbers[~np.isin(numbers, bad)]}, before + count)


def _count(source: Source, split: Split, schema: pa.Schema, before: int) -> tuple[int, list[int]]:
    """How many records a split has, and the numbers of the bad ones."""
    if split.rows is not None and not source.reject_budget:
        return split.rows, []
    count, rejects = 0, Rejects()
    bad: list[int] = []
    for size in itertools.chain(map(len, source.read(split, schema, rejects)), [0]):
        # One that names no record is taken to lie where it was reported.
        for error in rejects.errors[len(bad) :]:
            count += 1
            bad.append(error.record if error.record and error.record > before else before + count)
        count += size
    return count, bad


def count_in(source: Source, split: Split, schema: pa.Schema) -> int:
    """What a split adds to `before`."""
    if isinstance(source, NumbersRows):
        return source.count_numbers(split)
    return _count(source, split, schema, 0)[0] if split.rows is None else split.rows


def _numbered(
    source: Source, split: Split, schema: pa.Schema, context: Context, before: int
) -> Iterator[Numbered]:
    """The batches of `source.read`, with each row's line or record."""
    if isinstance(source, NumbersRows):
        for batch, own in source.read_numbered(split, schema, context):
            yield batch, own + before
        return
    known = None
    if source.reject_budget or isinstance(source, NumbersLines):
        known = places_in(source, split, schema, before).numbers.get(unit_of(source))
    seen = 0
    for batch in source.read(split, schema, context):
        start, seen = seen, seen + len(batch)
        yield batch, np.arange(start, seen) + (before + 1) if known is None else known[start:seen]


def placed(source: Source, plan: SourcePlan, names: Sequence[str]) -> SourcePlan:
    """The plan with columns of these names. It is guessed until each split knows its place."""
    if not plan.schema.names:
        return plan
    if taken := [name for name in names if name in plan.schema.names]:
        raise ConfigError(
            f"the input has a column '{taken[0]}' already. Choose a prefix, as in `origin: src`.",
            key="origin",
        )
    splits: Sequence[Any] = plan.splits
    schema = plan.schema.append(pa.field(names[0], pa.string())).append(pa.field(names[1], "int64"))
    # Once settled, a source that numbers lines knows where each split begins.
    must_count = not isinstance(source, NumbersLines) and any(map(_continues, splits))
    stand_in = pa.schema([plan.schema.field(0)])
    first = Placement(stand_in, 0, counts_next=must_count and not plan.guessed)
    later = replace(first, before=None if must_count or plan.guessed else 0)
    splits = [replace(split, placement=later if _continues(split) else first) for split in splits]
    plan = replace(plan, schema=schema, splits=splits, guessed=plan.guessed or must_count)
    if first.counts_next and all(split.rows is not None for split in splits):
        return counted(plan, [split.rows for split in splits])
    return plan


def _continues(split: Any) -> bool:
    return bool(split.start and split.is_within_file)


def is_counting(plan: SourcePlan) -> bool:
    placement = plan.splits and getattr(plan.splits[0], "placement", None)
    return bool(placement and placement.counts_next)


def counted(plan: SourcePlan, counts: Sequence[int]) -> SourcePlan:
    """The settled plan, from what `count_in` gave for each split."""
    splits, before = [], 0
    unplaced: Sequence[Any] = plan.splits
    for split, count in zip(unplaced, counts, strict=True):
        before = before if _continues(split) else 0
        splits.append(replace(split, placement=Placement(split.placement.stand_in, before)))
        before += count
    return replace(plan, splits=splits, guessed=False)


def with_columns(
    source: Source, split: Any, schema: pa.Schema, context: Context, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """The batches of `source.read`, and after their columns the file and the line or record."""
    if split.placement.before is None:
        raise WrongGuessError("only a survey can tell how much precedes a split")
    row_files = pa.array(map(storage.display, split.row_files()), pa.string())
    for batch, numbers in _numbered(source, split, schema, context, split.placement.before):
        if len(row_files):
            files, own = row_files.take(numbers - 1), np.ones(len(batch), np.int64)
        else:
            files, own = pa.repeat(pa.scalar(split.input.name), len(batch)), numbers
        yield batch.append_column(names[0], files).append_column(names[1], pa.array(own, "int64"))
