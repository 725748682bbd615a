"""What a sink may offer beyond `Sink`. It inherits each protocol that it implements.

The planner and the driver go by these, never by a sink's class. They are not public.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from recordmill.contracts import Context, Holding, Output, Receipt, Run, Sink, Ticket
from recordmill.errors import DataError

_Guess = TypeVar("_Guess")
Attachments = Mapping[str, Sequence[str]]
"""By its name in the output, the files that are joined to make each."""
RowValidator = Callable[[pa.RecordBatch], Iterable[tuple[int, DataError]]]
"""Is given each batch of one shard, and gives its bad rows."""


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


class TwoPhaseCommit(abc.ABC):
    @abc.abstractmethod
    def prepare_commit(
        self, ticket: Any, receipts: Sequence[Any], attachments: Attachments
    ) -> Commit:
        """Stages the attachments, and raises what the commit would. Readers see no change."""


def prepare_commit(
    sink: Sink, ticket: Ticket, receipts: Sequence[Any], attachments: Attachments
) -> Commit:
    if isinstance(sink, TwoPhaseCommit):
        return sink.prepare_commit(ticket, receipts, attachments)
    return Commit(functools.partial(sink.commit, ticket, receipts))


class Resumable(abc.ABC):
    """It stages shards in a locked folder, where a rerun finds them."""

    @abc.abstractmethod
    def staging_folder(self, run: Run) -> str:
        """A folder that is this run's alone once it has begun."""

    @abc.abstractmethod
    def is_staged(self, receipt: Any) -> bool:
        """Whether a receipt from an earlier attempt can still be committed."""

    @abc.abstractmethod
    def suspend(self, ticket: Ticket) -> None:
        """As `abort`, but keeps what a rerun could use."""

    @abc.abstractmethod
    def unlock(self, ticket: Ticket) -> None:
        """Lets another process commit."""


@dataclass(frozen=True)
class Serving:
    """A sink's request to keep the steps above it, for `load_transform`."""

    after: str
    label: Sequence[str] | None


class KeepsManifest(abc.ABC):
    """It lists its shards and inputs, and publishes fitted files and rejected rows with them."""

    @property
    @abc.abstractmethod
    def serving(self) -> Serving | None: ...

    @abc.abstractmethod
    def is_intact(self, fingerprint: str) -> bool:
        """Whether overwriting what it has published with the same rows would change nothing."""

    @abc.abstractmethod
    def attached_checksums(self, name: str, fingerprint: str) -> list[tuple[int, str]]:
        """The size and CRC-32C of each attachment that is published under a name."""

    @abc.abstractmethod
    def manifest_schema(self, schema: pa.Schema) -> pa.Schema:
        """The columns as the manifest would describe rows of `schema`."""


class KeepsProvenance(abc.ABC):
    @abc.abstractmethod
    def holdings(self) -> list[Holding]:
        """What earlier commits have left in the output."""


class Appendable(KeepsProvenance):
    @property
    @abc.abstractmethod
    def appends(self) -> bool:
        """Whether it adds rows, and so cannot take back what an earlier run gave it."""

    @abc.abstractmethod
    def appended(self, run: Run) -> Output | None:
        """The output, if earlier runs together have appended all of this run's input."""

    @abc.abstractmethod
    def first_marked(self, guesses: Iterable[tuple[str, _Guess]]) -> _Guess | None:
        """Of pairs of a fingerprint and what it was made of, the first that the output has."""


def appends(sink: Sink | None) -> bool:
    return isinstance(sink, Appendable) and sink.appends


class Forecasts(abc.ABC):
    @abc.abstractmethod
    def forecast(self, run: Run, schema: pa.Schema) -> list[str]:
        """What the run would remove, in words. Raises what `begin` would. Changes nothing."""


class DryRuns(abc.ABC):
    @abc.abstractmethod
    def dry_run(self) -> Sink:
        """The sink for a trial's few rows, which must not take the place of real data."""


class InFolder(abc.ABC):
    @property
    @abc.abstractmethod
    def folder(self) -> str | None:
        """Where its files are, if that is known. The same job must not read them."""


def folder_of(sink: Sink | None) -> str | None:
    return sink.folder if isinstance(sink, InFolder) else None


class WritesCard(abc.ABC):
    """It describes its folder to Hugging Face `datasets`."""

    @abc.abstractmethod
    def with_card(self, ticket: Any, features: Mapping[str, Any], parts: Sequence[str]) -> Ticket:
        """The ticket, with the columns' features and, if its folder is one of the parts of a split
        that lie side by side, the names of all."""


class Partitioned(abc.ABC):
    """Some columns may name folders, and are then in no file."""

    @property
    @abc.abstractmethod
    def partition_columns(self) -> Sequence[str]:
        """Within a shard, rows that agree in these should come one after another."""

    @abc.abstractmethod
    def check_rows(self, schema: pa.Schema) -> None:
        """As `Sink.check`, for rows that still have those columns."""


def partition_columns(sink: Sink | None) -> Sequence[str]:
    return sink.partition_columns if isinstance(sink, Partitioned) else ()


def check_rows(sink: Sink, schema: pa.Schema) -> None:
    (sink.check_rows if isinstance(sink, Partitioned) else sink.check)(schema)


class MeasuresShards(abc.ABC):
    @abc.abstractmethod
    def measure(self, schema: pa.Schema, batch: pa.RecordBatch, encoded: bool) -> int:
        """The size of a shard that holds just these rows."""


class EncodesRows(abc.ABC):
    """Each row becomes bytes by itself, so a shuffle can move one column in place of many."""

    @property
    @abc.abstractmethod
    def takes_encoded_rows(self) -> bool:
        """Whether its options allow that."""

    @property
    @abc.abstractmethod
    def stores_rows_as_encoded(self) -> bool:
        """Whether an encoded row takes exactly its own bytes on disk."""

    @abc.abstractmethod
    def encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        """Each row's bytes as they stand in the file, as a `large_binary` array with no null."""

    @abc.abstractmethod
    def write_encoded(self, ticket: Ticket, shard: int, encoded: Iterable[pa.Array]) -> Receipt:
        """As `Sink.write`, for rows that have been through `encode`."""


class ValidatesRows(abc.ABC):
    """There are rows that it cannot hold."""

    @property
    @abc.abstractmethod
    def reject_budget(self) -> int:
        """How many of them may be left out before the run fails."""

    @abc.abstractmethod
    def row_validator(self) -> RowValidator: ...


class KeepsJson(abc.ABC):
    stores_types: ClassVar[bool] = True
    """False if what it keeps is written as JSON text, which has no type to lose."""

    @abc.abstractmethod
    def keeps_json(self, column: pa.Field) -> bool:
        """Whether it would give this column back as the JSON that it came from."""


class StoresTokenIds(abc.ABC):
    @abc.abstractmethod
    def for_token_ids(self, count: int) -> Sink:
        """The sink, given how many ids the tokenizers above it have, or else 0."""
