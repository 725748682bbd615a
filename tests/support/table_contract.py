"""What the table connectors share, beyond the contract of every connector."""

from types import MappingProxyType

import pyarrow as pa
import pytest

from recordmill import ConfigError, DataError
from tests.support.contract import ConnectorContract
from tests.support.helpers import read_table, write_table


class TableContract(ConnectorContract):
    replacing = MappingProxyType({"mode": "overwrite"})

    def split_options(self):
        return [{"split_bytes": size} for size in (1, 50, 130, 1000)]

    @pytest.mark.parametrize("count", [5, 30])
    def test_slices_cover_the_table_evenly(self, stored, make_source, count):
        slices = [read_table(make_source(slice_id=n, slice_count=count)) for n in range(count)]
        self.assert_same(pa.concat_tables(slices), stored)
        assert max(map(len, slices)) - min(map(len, slices)) == 1

    def test_a_slice_can_be_shared(self, stored, make_source):
        source = make_source(slice_id=1, slice_count=5)
        shares = [read_table(source.share(index, 3)) for index in range(3)]
        self.assert_same(pa.concat_tables(shares), read_table(source))

    def test_slice_must_exist(self, make_source):
        with pytest.raises(ConfigError, match="less than slice_count"):
            make_source(slice_id=2, slice_count=2)

    def test_columns_come_as_asked(self, stored, make_source):
        found = read_table(make_source(columns=["text", "id"]))
        self.assert_same(found, stored.select(["text", "id"]))
        with pytest.raises(ConfigError, match="Did you mean 'text'"):
            make_source(columns=["txet"]).plan()

    def test_the_overwrite_flag_does_not_widen_an_append(self, stored, make_sink, make_source):
        write_table(make_sink(mode="append"), stored[:1], overwrite=True)
        self.assert_same(read_table(make_source()), pa.concat_tables([stored, stored[:1]]))

    def test_append_casts_and_reorders(self, stored, make_sink, make_source):
        other = pa.schema({"text": pa.large_string(), "score": pa.float64(), "id": pa.int8()})
        before = make_source().plan().inputs
        write_table(make_sink(), stored.select(other.names).cast(other))
        self.assert_same(read_table(make_source()), pa.concat_tables([stored, stored]))
        assert make_source().plan().inputs != before

    @pytest.mark.parametrize(
        ("change", "error", "name"),
        [
            ({"id": [1.5]}, DataError, "id"),
            ({"id": pa.array([2**63], pa.uint64())}, DataError, "id"),
            ({"score": [17031839100.0]}, DataError, "score"),
            ({"id": ["7"]}, ConfigError, "id"),
            ({"text": None}, ConfigError, "text"),
            ({"extra": [1]}, ConfigError, "extra"),
        ],
    )
    def test_a_misfit_fails_by_name(self, stored, make_sink, make_source, change, error, name):
        columns = {"id": [1], "score": [0.5], "text": ["a"]} | change
        rows = pa.table({key: values for key, values in columns.items() if values is not None})
        with pytest.raises(error, match=f"column '{name}'"):
            write_table(make_sink(), rows)
        self.assert_same(read_table(make_source()), stored)

    def test_a_missing_extra_fails_at_once(self, make_sink, make_source, monkeypatch):
        monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
        for make in (make_sink, make_source):
            with pytest.raises(ConfigError, match="pip install"):
                make()
