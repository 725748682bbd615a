import pytest
import zstandard

from recordmill import DataError
from recordmill.io_connectors.formats.array_record.chunks import record_in
from tests.fuzz.inputs import varint

HEAD = bytes(40) + b"z\0"
UNSIZED = zstandard.ZstdCompressor(write_content_size=False).compress(b"abc")


@pytest.mark.parametrize(
    "chunk",
    [bytes(41), bytes(41) + b"\xff" * 20, HEAD + b"\3not zstd", HEAD + varint(2**50) + UNSIZED],
)
def test_a_damaged_chunk(chunk):
    with pytest.raises(DataError, match="chunk is damaged"):
        record_in(chunk, 64)


@pytest.mark.parametrize("size", [3, 17 << 20])
def test_a_sound_chunk(size):
    assert record_in(HEAD + varint(size) + zstandard.compress(bytes(size)), 64) == bytes(size)
