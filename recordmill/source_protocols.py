"""What a source may offer beyond `Source`. It inherits each protocol that it implements.

They are not public.
"""

from __future__ import annotations

import abc
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.contracts import Context, Sink, Source

_OPTIONS_THAT_CHOOSE_NO_ROWS = {
    "columns",
    "declared",
    "origin",
    "split_bytes",
    "split_by",
    "version",
    "snapshot_id",
}


class ReadsSplitsTogether(abc.ABC):
    @abc.abstractmethod
    def read_together(
        self, splits: Sequence[Any], schema: pa.Schema
    ) -> tuple[pa.RecordBatch, Sequence[int]] | None:
        """The rows of several tiny splits at once and how many each has, or None to use `read`."""


class Columnar(abc.ABC):
    """Reading a few columns costs little, and gives the rows that reading all does."""

    @abc.abstractmethod
    def bounds_of(self, split: Any, schema: pa.Schema) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """For runs of the split's rows, the least and the greatest values. Null if unknown."""


class Lines(NamedTuple):
    starts: NDArray[np.int64]
    """The line on which each record starts."""
    next_line: int
    records: NDArray[np.int64] | None = None
    """Each one's number, where several may share a line."""


class NumbersLines(abc.ABC):
    """Its files are text, in which a row is best found by its line."""

    unit: ClassVar[str] = "line"

    @abc.abstractmethod
    def lines_of(self, split: Any, line: int) -> Lines:
        """Of the records that `read` gives or rejects for a value. The split before it ended at
        `line`."""


Numbered = tuple[pa.RecordBatch, NDArray[np.int64]]


class NumbersRows(abc.ABC):
    """It knows each row's line or record as it reads, though not every one is a row."""

    unit: ClassVar[str] = "record"
    """What it counts, which is `line` or `record`."""

    @abc.abstractmethod
    def read_numbered(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[Numbered]:
        """The batches of `read`, with numbers that count from 1 in each split."""

    @abc.abstractmethod
    def count_numbers(self, split: Any) -> int:
        """How many lines or records a split of a settled plan takes up."""


class LocatesRows(abc.ABC):
    """Its rows are few of its records, so only a byte offset leads to one."""

    @abc.abstractmethod
    def offset_of(self, split: Any, row: int) -> int | None:
        """Of a split's sound row, counted from 0. It reads the split again as far as that."""


class MayReadOutputs(abc.ABC):
    """It can tell what its own job writes."""

    @abc.abstractmethod
    def apart_from(self, paths: Sequence[str], sinks: Sequence[Sink]) -> Self:
        """This source, for a job that itself writes these paths and sinks."""

    @abc.abstractmethod
    def written_by(self, sink: Sink, inputs: Iterable[str]) -> list[str]:
        """Those of its inputs that are a part of that sink's output."""

    @abc.abstractmethod
    def is_rewritten(self, input: str) -> bool:
        """Whether the job rewrites this input in place."""

    @property
    @abc.abstractmethod
    def names_partitions(self) -> bool:
        """Whether it reads chosen partitions of what the job writes, and not all there may be."""


class NamesInputs(abc.ABC):
    @abc.abstractmethod
    def input_names(self, inputs: Mapping[str, str]) -> list[str]: ...


def input_names(source: Source, inputs: Mapping[str, str]) -> list[str]:
    """What provenance calls each input. One name means the same rows, or a later version."""
    if isinstance(source, NamesInputs):
        return source.input_names(inputs)
    options = source.model_dump(exclude_defaults=True, exclude=_OPTIONS_THAT_CHOOSE_NO_ROWS)
    chosen = hashlib.sha256(repr(options).encode()).hexdigest()[:8]
    return [f"{name} #{chosen}" for name in inputs]


class HoldsSnapshot(abc.ABC):
    @abc.abstractmethod
    def release(self) -> None:
        """Lets go of what its plans hold open. They cannot be read after it."""
