"""What a connector must do. Nothing here knows Beam.

Sources, sinks, splits, tickets and receipts are pickled and sent to workers, so they hold no
open handle and no secret. Any call on a worker may be made twice, even at the same moment.
"""

from __future__ import annotations

import abc
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from recordmill.errors import DataError, ShardingNotFoundError
from recordmill.identity import Identified
from recordmill.options import Options
from recordmill.provenance import Provenance

# Options of sources that choose no rows.
_NOT_OF_THE_ROWS = {"columns", "declared", "split_bytes", "split_by", "version", "snapshot_id"}


@dataclass(frozen=True, kw_only=True)
class Split:
    """A part of a source that one task reads. Connectors subclass it."""

    size: int
    """About how many bytes it holds once decompressed. Sizes the tasks and the progress bar."""
    file: str | None = None
    """The file that it is a part of, if any."""
    rows: int | None = None
    """The exact row count, where that is known without reading."""
    _is_within_file: ClassVar[bool] = True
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


class Context:
    """How a connector reports to its caller. This default tolerates no bad row."""

    _has_vetted = False
    """Whether the caller gives a sink only rows that have passed its `_vetting`."""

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

    def _read_together(
        self, splits: Sequence[Any], schema: pa.Schema
    ) -> tuple[pa.RecordBatch, Sequence[int]] | None:
        """The rows of several tiny splits at once and how many each has, or None to use `read`."""
        return None

    def _apart_from(self, paths: Sequence[str], sinks: Sequence[Sink]) -> Self:
        """This source, for a job that itself writes these paths and sinks."""
        return self

    def _release(self) -> None:
        """Lets go of what its plans hold open, such as a snapshot. They cannot be read after it."""

    def _would_plan(self, inputs: Mapping[str, str]) -> bool:
        """Whether a plan with these inputs, made before `_apart_from`, still holds."""
        return True

    def _written_by(self, sink: Sink, inputs: Iterable[str]) -> list[str]:
        """Those of its inputs that are a part of that sink's output."""
        return []

    @property
    def _names_partitions(self) -> bool:
        """Whether it reads chosen partitions of what the job writes, and not all there may be."""
        return False

    @property
    def _keeps_bad_rows(self) -> bool:
        """Whether the user has asked for their content."""
        return False

    def _is_own(self, input: str) -> bool:
        """Whether the job rewrites this input in place."""
        return False

    def _input_names(self, inputs: Mapping[str, str]) -> list[str]:
        """What provenance calls each input. One name means the same rows, or a later version."""
        options = self.model_dump(exclude_defaults=True, exclude=_NOT_OF_THE_ROWS)
        chosen = hashlib.sha256(repr(options).encode()).hexdigest()[:8]
        return [f"{name} #{chosen}" for name in inputs]

    def _inferred_columns(self, plan: SourcePlan) -> set[str]:
        """The columns whose types follow from their values, and so may differ tomorrow."""
        return set()

    def _split_constants(self, plan: SourcePlan) -> pa.RecordBatch | None:
        """A row for each split, of the columns that have one value in all its rows."""
        return None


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
    split_range: Sequence[int] = ()
    """On an incremental run: the number of its first split, and the one after its last."""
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


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """What a sink can do beyond the public contract. The planner goes by this, never by class."""

    keeps_attachments: bool = False
    """It publishes fitted files and rejected rows with the shards."""
    adds_files: bool = False
    """It records the inputs that it has taken, so that an incremental job can add to it."""
    measures: bool = False
    """It has `_measure`."""
    encodes_rows: bool = False
    """It has `_encode` and `_write_encoded`."""
    stores_rows_as_encoded: bool = False
    """An encoded row takes exactly its own bytes on disk."""
    appends: bool = False
    """It cannot take back the rows that an earlier run gave it."""
    keeps_provenance: bool = False
    """It has `_holdings`."""


@dataclass(frozen=True)
class Serving:
    """A sink's wish to keep the steps above it, for `load_transform`."""

    after: str
    label: Sequence[str] | None


class Commit:
    """Publishing in steps, so that a job's outputs change together. This one has a single step."""

    can_undo = False
    notes: Sequence[str] = ()
    """What it removes besides the rows that it replaces. Known once it is placed."""

    def __init__(self, publish: Callable[[], Output]) -> None:
        self._publish = publish

    def place(self) -> None:
        """Does all that can be done while readers still see the old data."""

    def switch(self) -> Output:
        return self._publish()

    def undo(self) -> None:
        """Brings the old data back after `switch`, whole or failed."""

    def finish(self) -> None:
        """Drops the old data."""


class Sink(Options, Identified, abc.ABC):
    """Somewhere to write: begin on the driver, write shards on workers, commit once."""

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

    @property
    def _abilities(self) -> Abilities:
        return Abilities()

    @property
    def _folder(self) -> str | None:
        """The folder that holds what it writes, which the same job must not read."""
        return None

    @property
    def _partition_by(self) -> Sequence[str]:
        """Within a shard, rows that agree in these columns should come one after another."""
        return ()

    @property
    def _serving(self) -> Serving | None:
        return None

    def _check_rows(self, schema: pa.Schema) -> None:
        self.check(schema)

    @property
    def _reject_budget(self) -> int | None:
        """Set if there are rows that it cannot hold, which its `_vetting` finds."""
        return None

    def _vetting(self) -> Callable[[pa.RecordBatch], Iterable[tuple[int, DataError]]]:
        """For one shard: a function that is given each batch, and gives its bad rows."""
        raise NotImplementedError

    def _for_tokens(self, ids: int) -> Sink:
        """The sink, given how many ids the job's tokenizers have above it, or else 0."""
        return self

    _stores_types: ClassVar[bool] = True
    """False if what `_keeps_json` is written as JSON text, which has no type to lose."""

    def _keeps_json(self, column: pa.Field) -> bool:
        """Whether it would give this column back as the JSON that it came from."""
        return False

    def _staging_folder(self, run: Run) -> str | None:
        """A folder that is this run's alone once it has begun, and that a rerun finds again."""
        return None

    def _for_trial(self) -> Sink:
        """The sink for a few rows, which must not take the place of real data."""
        return self

    def _hand_over(self, ticket: Ticket) -> None:
        """Lets another process commit."""

    def _set_aside(self, ticket: Ticket) -> None:
        """As `abort`, but keeps what a rerun could use."""
        self.abort(ticket)

    def _is_staged(self, receipt: Any) -> bool:
        """Whether a receipt from an earlier attempt can still be committed."""
        return False

    def _is_intact(self, fingerprint: str) -> bool:
        """Whether overwriting what it has published with the same rows would change nothing."""
        return False

    def _attached_checksums(self, name: str, fingerprint: str) -> list[tuple[int, str]]:
        """The size and CRC-32C of each attachment that is published under a name."""
        return []

    def _holdings(self) -> list[Holding]:
        """What earlier commits have left in the output."""
        return []

    def _forecast(self, run: Run, schema: pa.Schema) -> list[str]:
        """What the run would remove, in words. Raises what `begin` would. Changes nothing."""
        return []

    def _prepare_commit(
        self, ticket: Ticket, receipts: Sequence[Any], attachments: Mapping[str, Sequence[str]]
    ) -> Commit:
        """Stages the attachments, each joined from the given files, and gives the commit."""
        return Commit(functools.partial(self.commit, ticket, receipts))

    def _measure(self, schema: pa.Schema, batch: pa.RecordBatch, encoded: bool) -> int:
        """The size of a shard that holds just these rows."""
        raise NotImplementedError

    def _encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        raise NotImplementedError

    def _write_encoded(self, ticket: Ticket, shard: int, encoded: Iterable[pa.Array]) -> Receipt:
        raise NotImplementedError
