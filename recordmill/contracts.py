"""What a connector must do. Nothing here knows Beam.

Sources, sinks, splits, tickets and receipts are pickled and sent to workers, so they hold no
open handle and no secret. Any call on a worker may be made twice, even at the same moment.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from recordmill.errors import DataError, ShardingNotFoundError
from recordmill.options import Options
from recordmill.provenance import Provenance
from recordmill.wire_names import Identified


@dataclass(frozen=True, kw_only=True)
class Split:
    """A part of a source that one task reads. Connectors subclass it."""

    size: int
    """About how many bytes it holds once decompressed. Sizes the tasks and the progress bar."""
    file: str | None = None
    """The file that it is a part of, if any."""
    rows: int | None = None
    """The exact row count, where that is known without reading."""
    is_within_file: ClassVar[bool] = True
    """False if its rows come from more files than `file`."""


@dataclass(frozen=True, kw_only=True)
class SourcePlan:
    """A source's schema and splits. It depends on the input alone, never on the workers."""

    schema: pa.Schema
    splits: Sequence[Split]
    """In row order. Empty input may have none."""
    inputs: Mapping[str, str]
    """Each input's name and a text that changes when its content does."""
    guessed: bool = False
    """Whether the plan rests on a sample, so that `read` may raise `WrongGuessError`."""
    warnings: Sequence[str] = ()
    features: Mapping[str, Any] = field(default_factory=dict)
    """By column, what Hugging Face `datasets` takes it for beyond its type, in its own JSON."""


class Context:
    """How a connector reports to its caller. This default tolerates no bad row."""

    rows_are_validated = False
    """Whether the caller gives a sink only rows that have passed its `row_validator`."""

    def reject(self, error: DataError, content: bytes = b"") -> None:
        """Reports one unreadable row. If this returns, leave the row out and go on."""
        raise error

    def advance(self, size: int) -> None:
        """Reports progress through a split, in the units of `Split.size`."""

    def warn(self, message: str, count: int = 1) -> None:
        """Adds a warning. Equal messages are shown once, with `{count}` replaced by the total."""


class Source(Options, Identified, abc.ABC):
    """Rows to read: plan once on the driver, then read each split on any worker."""

    @abc.abstractmethod
    def plan(self) -> SourcePlan:
        """Finds the schema and the splits, reading no more than a sample."""

    @abc.abstractmethod
    def read(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[pa.RecordBatch]:
        """The split's rows, in order, in batches of a few megabytes.

        `schema` is the planned one, or at least one of its columns in the planned order. Every
        batch has exactly that schema, and the same split always gives the same batches.
        """

    def survey(self, split: Any) -> Any:
        """Reads a whole split of a guessed plan and returns small findings for `revise`."""
        raise NotImplementedError(f"{type(self).__name__} guesses its plan but has no survey")

    def revise(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        """A better plan from each split's findings. If it is still guessed, it is surveyed too."""
        raise NotImplementedError(f"{type(self).__name__} guesses its plan but cannot revise it")

    def share(self, index: int, count: int) -> Self:
        """A source for one of `count` disjoint shares, which never reads the other shares.

        Raises `ShardingNotFoundError`, for every index alike, where that cannot be done.
        """
        raise ShardingNotFoundError("it does not read files")

    def check_unchanged(self, plan: SourcePlan) -> None:
        """Raises `DataError` if the input is no longer what was planned."""

    @property
    def reject_budget(self) -> int:
        """How many rows may be rejected before the run fails."""
        return 0


class Footprint(NamedTuple):
    """What a job does to the rows that become an output's."""

    files: frozenset[str] = frozenset()
    """If it reads that very output: the files that they come from, with links followed."""
    selects_by: frozenset[str] = frozenset()
    """The columns by which steps may leave rows out."""
    selects_by_time: bool = False
    changes: frozenset[str] = frozenset()
    """The columns that steps make or change."""
    names_partitions: bool = False
    """Whether a reader names the partitions that it takes."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One attempt at a job."""

    id: str
    """32 hex digits, new for each attempt."""
    fingerprint: str
    """Equal for runs of the same config on the same input: a retry keeps it."""
    overwrite: bool = False
    """The user allows it to replace other data where it writes. It makes no append overwrite."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The `SourcePlan.inputs` of all sources."""
    recipe: str | None = None
    """Set only on an incremental run, which adds to its output: the config's own fingerprint."""
    force: bool = False
    """The user asked to write again what a run with this fingerprint has published."""
    discard: Sequence[str] = ()
    """Outputs and partitions whose rows may go, though the run cannot make them again."""
    provenance: Provenance | None = None
    """For a sink to record."""
    footprint: Footprint = field(default_factory=Footprint)


@dataclass(frozen=True, kw_only=True)
class Ticket:
    """A write in progress, made by `Sink.begin`. Connectors subclass it."""

    run: Run
    schema: pa.Schema


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """One staged shard. Connectors subclass it."""

    shard: int
    rows: int


@dataclass(frozen=True, kw_only=True)
class Output:
    """A published dataset."""

    path: str
    rows: int
    shards: int


@dataclass(frozen=True, kw_only=True)
class Holding:
    """The rows that one earlier commit has in an output."""

    fingerprint: str
    provenance: Provenance | None
    """None if another program wrote them, or a release before 0.4."""
    files: Mapping[str, Mapping[str, int]]
    """By partition, which is empty where there are none: the row count of each file."""
    taken: Mapping[str, str] = field(default_factory=dict)
    """Of an incremental dataset: all the inputs that it has taken."""
    rewrites: frozenset[str] = frozenset()
    """The jobs that have rewritten some of these rows in place."""
    is_as_written: bool = True
    """False if it has as many rows in other files, as after compaction or an update."""
    is_latest: bool = False

    def rows(self, partitions: Iterable[str] | None = None) -> int:
        names = self.files if partitions is None else partitions
        return sum(sum(self.files[name].values()) for name in names)


class Sink(Options, Identified, abc.ABC):
    """Somewhere to write: begin on the driver, write shards on workers, commit once.

    This is all that a sink must do. `sink_protocols` has what ours offer beyond it.
    """

    allow_empty: bool = False
    """Publish the output even if it has no rows."""

    @property
    @abc.abstractmethod
    def destination(self) -> str:
        """Names the output in messages and summaries. Holds no secret."""

    def check(self, schema: pa.Schema) -> None:
        """Raises `ConfigError`, naming the column, if rows of `schema` cannot be written here."""

    def published(self, fingerprint: str) -> Output | None:
        """The output, if a run with this fingerprint has already published it whole."""
        return None

    @abc.abstractmethod
    def begin(self, run: Run, schema: pa.Schema) -> Ticket:
        """Prepares the write, or refuses it. Readers see no change."""

    @abc.abstractmethod
    def write(
        self, ticket: Any, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> Receipt:
        """Stages one shard, which may be empty. Shards count from 0. Readers see no change."""

    @abc.abstractmethod
    def commit(self, ticket: Any, receipts: Sequence[Any]) -> Output:
        """Publishes exactly the receipts' shards, given in order. A repeat changes nothing."""

    def abort(self, ticket: Any) -> None:
        """Drops what was staged and never published. Safe after a commit, whole or failed."""
