"""The behaviour that every connector shares. A connector joins by subclassing."""

import pickle
from types import MappingProxyType

import pyarrow as pa
import pytest

from recordmill.contracts import Context
from recordmill.io_connectors.in_process import settle
from tests.support.helpers import new_run, read_table, write_table


def repickled(value):
    return pickle.loads(pickle.dumps(value))


class SourceContract:
    """Needs the fixtures `stored` (a table of the input) and `make_source(**options)`."""

    ordered = True
    """False where the store does not keep the order of rows."""

    def split_options(self):
        """Options that between them cut the input at every possible place."""
        return [{"split_bytes": size} for size in [*range(1, 80), 127, 256, 1000]]

    def assert_same(self, found, wanted):
        assert found.schema.remove_metadata() == wanted.schema
        rows = [table.to_pylist() for table in (found, wanted)]
        found_rows, wanted_rows = rows if self.ordered else [sorted(r, key=repr) for r in rows]
        assert found_rows == wanted_rows

    def test_splits_equal_the_whole(self, stored, make_source):
        for options in self.split_options():
            self.assert_same(read_table(make_source(**options)), stored)

    def test_source_and_splits_pickle(self, stored, make_source):
        source = make_source()
        plan = repickled(settle(source))
        batches = [
            batch
            for split in plan.splits
            for batch in repickled(source).read(repickled(split), plan.schema, Context())
        ]
        self.assert_same(pa.Table.from_batches(batches, plan.schema), stored)

    def test_reads_only_the_wanted_columns(self, stored, make_source):
        source = make_source()
        plan = settle(source)
        last = pa.schema([plan.schema.field(-1)])
        batches = [batch for split in plan.splits for batch in source.read(split, last, Context())]
        self.assert_same(pa.Table.from_batches(batches, last), stored.select(last.names))

    def test_plan_is_repeatable(self, stored, make_source):
        first, second = make_source().plan(), make_source().plan()
        assert first.inputs
        assert (first.schema, first.inputs) == (second.schema, second.inputs)
        assert [split.size for split in first.splits] == [split.size for split in second.splits]


class ConnectorContract(SourceContract):
    """Needs the fixtures `make_sink(**options)` and `make_source(**options)`, on one location."""

    replacing = MappingProxyType({})
    """The options of a sink that replaces what is there."""

    @pytest.fixture
    def table(self):
        texts = ["plain", 'a "quoted", cell', "two\nlines", "", None, "größe"]
        return pa.table(
            {
                "id": pa.array(range(-3, 21), pa.int64()),
                "score": pa.array([0.5, None, -2.25] * 8, pa.float32()),
                "text": texts * 4,
            }
        )

    @pytest.fixture
    def stored(self, table, make_sink):
        write_table(make_sink(), table, shards=2)
        return table

    def test_round_trip(self, table, make_sink, make_source):
        output = write_table(make_sink(), table, shards=3)
        assert output.rows == len(table)
        self.assert_same(read_table(make_source()), table)

    def test_empty_input(self, table, make_sink, make_source):
        assert write_table(make_sink(allow_empty=True), table[:0], shards=2).rows == 0
        self.assert_same(read_table(make_source()), table[:0])

    def test_sink_ticket_and_receipts_pickle(self, table, make_sink, make_source):
        sink = make_sink()
        ticket = sink.begin(new_run(), table.schema)
        receipt = repickled(sink).write(repickled(ticket), 0, table.to_batches(), Context())
        repickled(sink).commit(repickled(ticket), [repickled(receipt)])
        self.assert_same(read_table(make_source()), table)

    @pytest.mark.parametrize("attempt", [0, 1])
    def test_repeated_write(self, table, make_sink, make_source, attempt):
        sink = make_sink()
        ticket = sink.begin(new_run(), table.schema)
        receipts = [sink.write(ticket, 0, table.to_batches(), Context()) for _ in range(2)]
        sink.commit(ticket, [receipts[attempt]])
        self.assert_same(read_table(make_source()), table)

    def test_repeated_commit(self, table, make_sink, make_source):
        sink = make_sink()
        ticket = sink.begin(new_run(), table.schema)
        receipts = [sink.write(ticket, 0, table.to_batches(), Context())]
        assert sink.commit(ticket, receipts) == sink.commit(ticket, receipts)
        sink.abort(ticket)
        self.assert_same(read_table(make_source()), table)

    @pytest.mark.parametrize("aborted", [True, False])
    def test_failure_before_commit(self, stored, make_sink, make_source, aborted):
        sink = make_sink(**self.replacing)
        ticket = sink.begin(new_run(overwrite=True), stored.schema)
        sink.write(ticket, 0, stored[:5].to_batches(), Context())

        def failing():
            yield from stored[5:9].to_batches()
            raise ZeroDivisionError

        with pytest.raises(ZeroDivisionError):
            sink.write(ticket, 1, failing(), Context())
        if aborted:
            sink.abort(ticket)
        self.assert_same(read_table(make_source()), stored)
        sink.abort(ticket)

    def test_overwrite_leaves_only_the_new_rows(self, stored, make_sink, make_source):
        write_table(make_sink(**self.replacing), stored[:7], overwrite=True)
        self.assert_same(read_table(make_source()), stored[:7])
