"""Sinks that take the place of an output which a run must leave as it is."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordmill.contracts import Context, Output, Receipt, Run, Sink, Ticket
from recordmill.sink_protocols import Commit, TwoPhaseCommit


class DryRunSink(Sink):
    """Checks the columns against the table and counts the rows. The table is left as it is."""

    table: Sink

    @property
    def destination(self) -> str:
        return self.table.destination

    def check(self, schema: pa.Schema) -> None:
        self.table.check(schema)

    def begin(self, run: Run, schema: pa.Schema) -> Ticket:
        return Ticket(run=run, schema=schema)

    def write(
        self, ticket: Any, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> Receipt:
        rows = sum(batch.num_rows for batch in batches)
        context.warn(
            f"a trial commits to no table, so {{count}} row(s) were not written to "
            f"{self.destination}.",
            rows,
        )
        return Receipt(shard=shard, rows=rows)

    def commit(self, ticket: Any, receipts: Sequence[Any]) -> Output:
        return Output(path=self.destination, rows=0, shards=0)


class FinishedSink(Sink, TwoPhaseCommit):
    """For an output that has these rows already, while the job's other outputs lack theirs."""

    output: Output
    allow_empty: bool = True

    @property
    def destination(self) -> str:
        return self.output.path

    def begin(self, run: Run, schema: pa.Schema) -> Ticket:
        return Ticket(run=run, schema=schema)

    def write(
        self, ticket: Any, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> Receipt:
        return Receipt(shard=shard, rows=sum(batch.num_rows for batch in batches))

    def commit(self, ticket: Any, receipts: Sequence[Any]) -> Output:
        return self.output

    def prepare_commit(
        self, ticket: Ticket, receipts: Sequence[Any], attachments: Mapping[str, Sequence[str]]
    ) -> Commit:
        commit = Commit(functools.partial(self.commit, ticket, receipts))
        commit.can_undo = True
        return commit
