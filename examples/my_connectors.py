"""A source and a sink of your own. custom_connectors.yaml uses them."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill import Output, Receipt, Sink, Source, SourcePlan, Split, Ticket


@dataclass(frozen=True, kw_only=True)
class Span(Split):
    start: int


class Numbers(Source):
    """The numbers from 0 up to `count`."""

    count: int

    def plan(self):
        starts = range(0, self.count, 1000)
        sizes = [min(1000, self.count - start) for start in starts]
        spans = [Span(start=s, rows=n, size=8 * n) for s, n in zip(starts, sizes, strict=True)]
        return SourcePlan(
            schema=pa.schema({"n": pa.int64()}), splits=spans, inputs={"numbers": "1"}
        )

    def read(self, split, schema, context):
        yield pa.record_batch([np.arange(split.start, split.start + split.rows)], schema=schema)


@dataclass(frozen=True, kw_only=True)
class Subtotal(Receipt):
    total: int


class Total(Sink):
    """Writes the sum of one column to a text file."""

    path: str
    column: str

    @property
    def destination(self):
        return self.path

    def begin(self, run, schema):
        return Ticket(run=run, schema=schema)

    def write(self, ticket, shard, batches, context):
        # Nothing is visible yet, so it does no harm if this runs twice.
        rows = total = 0
        for batch in batches:
            rows += batch.num_rows
            total += pc.sum(batch[self.column], min_count=0).as_py()
        return Subtotal(shard=shard, rows=rows, total=total)

    def commit(self, ticket, receipts):
        staged = Path(f"{self.path}.{ticket.run.id}")
        staged.write_text(f"{sum(receipt.total for receipt in receipts)}\n")
        os.replace(staged, self.path)
        return Output(path=self.path, rows=sum(receipt.rows for receipt in receipts), shards=1)
