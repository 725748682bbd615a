import gzip
import struct

import pyarrow as pa
import pytest

from recordmill import DataError
from recordmill.io_connectors import ArrowSource
from tests.fuzz.inputs import stored
from tests.support.helpers import read_table


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_a_message_longer_than_the_stream_is_not_allocated(tmp_path, packed):
    batch = pa.record_batch({"n": range(1001)})
    message = batch.serialize().to_pybytes()
    message = message.replace(struct.pack("<q", 8008), struct.pack("<q", 2**60), 1)
    path = stored(tmp_path, "in.arrow", packed(batch.schema.serialize().to_pybytes() + message))
    with pytest.raises(DataError, match=rf"read {2**60} bytes.*got 8008"):
        read_table(ArrowSource(path=path))


def test_ascii_text_whose_nulls_differ_from_their_count(tmp_path):
    batch = pa.record_batch({"text": ["a", None] * 4})
    message = batch.serialize().to_pybytes()
    assert message.count(b"\x55") == 1
    content = batch.schema.serialize().to_pybytes() + message.replace(b"\x55", b"\x05")
    with pytest.raises(DataError, match=r"damaged.*number of nulls"):
        read_table(ArrowSource(path=stored(tmp_path, "in.arrow", content)))
