"""Checkpoints whose checksums hold, and whose index is wrong all the same."""

import struct

import pytest

from recordmill import CheckpointReader, ConfigError, DataError
from recordmill.io_connectors import CheckpointSource
from recordmill.io_connectors.formats.checkpoint.index import masked_crc, piece_key
from tests.fuzz.inputs import protobuf, varint
from tests.support.helpers import read_table

FLOAT, INT, STRING = 1, 3, 7
DATA = struct.pack("<2f", 1, 2)


def entry(rows, kind=FLOAT, size=8):
    facts = protobuf((1, kind), (2, protobuf((2, protobuf((1, rows))))), (5, size))
    return facts + b"\x35" + struct.pack("<I", masked_crc(DATA))


def block(entries, codec=b"\0"):
    content = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in entries.items())
    content += struct.pack("<2I", 0, 1) + codec
    return content + struct.pack("<I", masked_crc(content))


def checkpoint(folder, entries, codec=b"\0"):
    first = block({b"": protobuf((1, 1))} | entries, codec)
    second = block({b"u": b"\0" + varint(len(first) - 5)})
    footer = (b"\0\0" + varint(len(first)) + varint(len(second) - 5)).ljust(40, b"\0")
    (folder / "c.index").write_bytes(first + second + footer + bytes.fromhex("57fb808b247547db"))
    (folder / "c.data-00000-of-00001").write_bytes(DATA)
    return CheckpointSource(path=folder / "c", tensor="t")


def in_one_piece(whole, piece):
    extent = protobuf((7, protobuf((1, protobuf((1, 0), (2, 2))))))
    return {piece_key(b"t", [(0, 2)]): piece, b"t": whole + extent}


@pytest.mark.parametrize("entries", [{b"t": entry(2)}, in_one_piece(entry(2), entry(2))])
def test_these_files_are_sound_until_they_are_spoilt(tmp_path, entries):
    assert read_table(checkpoint(tmp_path, entries))["value"].to_pylist() == [1, 2]


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({b"t": entry(1000)}, "does not fit its shape"),
        ({b"t": entry(1000, STRING)}, "does not fit its shape"),
        ({b"t": entry(1000, size=4000)}, "cut short"),
        ({b"t": entry(b"two")}, "other than numbers"),
        (in_one_piece(entry(1000), entry(2)), "leave a gap"),
        (in_one_piece(entry(2), entry(2, INT)), "another type"),
    ],
)
def test_no_split_is_planned_for_values_that_are_not_there(tmp_path, entries, reason):
    with pytest.raises(DataError, match=reason):
        checkpoint(tmp_path, entries).plan()


def test_a_block_that_is_not_snappy(tmp_path):
    checkpoint(tmp_path, {b"t": entry(2)}, codec=b"\1")
    with pytest.raises(DataError, match="cannot be decompressed"):
        CheckpointReader(tmp_path / "c")


def test_rows_wider_than_a_list_can_be(tmp_path):
    shape = protobuf((2, protobuf((1, 0))), (2, protobuf((1, 1 << 31))))
    with pytest.raises(ConfigError, match="a row holds at most 2,147,483,647 values"):
        checkpoint(tmp_path, {b"t": protobuf((1, FLOAT), (2, shape))}).plan()
