"""Reading and writing through the contracts, with no pipeline."""

import uuid

import pyarrow as pa

from recordmill.contracts import Context, Run
from recordmill.errors import WrongGuessError
from recordmill.io_connectors.in_process import read_all, settle


class Recorder(Context):
    """Tolerates bad rows, and keeps what it is told."""

    def __init__(self):
        self.rejects = []
        self.warnings = []

    def reject(self, error, content=b""):
        self.rejects.append(error)

    def warn(self, message, count=1):
        self.warnings.append(message.replace("{count}", str(count)))


def read_table(source, context=None):
    """All rows, as a run reads them: on the guessed plan first, and again if that was wrong."""
    plan = source.plan()
    try:
        batches = list(read_all(source, plan, context))
    except WrongGuessError:
        assert plan.guessed
        if isinstance(context, Recorder):
            context.__init__()
        plan = settle(source, plan)
        batches = list(read_all(source, plan, context))
    assert all(batch.schema == plan.schema for batch in batches)
    return pa.Table.from_batches(batches, plan.schema)


def new_run(**options):
    return Run(**{"id": uuid.uuid4().hex, "fingerprint": uuid.uuid4().hex} | options)


def write_table(sink, table, shards=1, context=None, **run_options):
    """Writes a table as near-equal shards and returns the sink's `Output`."""
    sink.check(table.schema)
    ticket = sink.begin(new_run(**run_options), table.schema)
    try:
        edges = [len(table) * shard // shards for shard in range(shards + 1)]
        parts = [table[edges[shard] : edges[shard + 1]].to_batches() for shard in range(shards)]
        receipts = [
            sink.write(ticket, shard, part, context or Context())
            for shard, part in enumerate(parts)
        ]
        return sink.commit(ticket, receipts)
    finally:
        sink.abort(ticket)
