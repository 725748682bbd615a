"""What other tools note beside their data."""

import json

import pyarrow as pa
import pytest

from recordmill import CheckpointReader, DataError
from recordmill.io_connectors import ArrowSource
from tests.fuzz.inputs import stored
from tests.support.helpers import read_table


@pytest.mark.parametrize("name", [rb"\237", rb"\x", rb"\u20ac", rb"a\0"])
def test_a_checkpoint_state_whose_path_is_no_text(tmp_path, name):
    stored(tmp_path, "checkpoint", b'model_checkpoint_path: "%s"\n' % name)
    with pytest.raises(DataError, match="model_checkpoint_path is damaged"):
        CheckpointReader(tmp_path)


def test_a_pandas_range_too_long_to_count_is_ignored(tmp_path):
    note = {"name": "n", "start": 0, "stop": 2**64, "step": 1}
    table = pa.table({"a": [1, 2]}, metadata={"pandas": json.dumps({"index_columns": [note]})})
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema) as writer:
        writer.write(table)
    assert read_table(ArrowSource(path=tmp_path / "in.arrow")).to_pydict() == {"a": [1, 2]}
