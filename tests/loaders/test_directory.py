import subprocess
import sys

import pyarrow as pa
import pytest

from recordmill import DirectoryLoader, StorageError
from recordmill.io_connectors.formats.tfrecord.framing import frame

WRITER = """
import sys, time, pyarrow as pa
from recordmill.io_connectors.formats.tfrecord.framing import frame
for i, record in enumerate(frame(pa.array([b"%d" % i for i in range(300)])).tolist()):
    for half in (record[:14], record[14:]):
        with open(f"{sys.argv[1]}/{i // 10:03}", "ab") as file:
            file.write(half)
        time.sleep(0.0005)
"""


@pytest.mark.slow
def test_following_a_writer_that_rotates(tmp_path):
    loader, seen = DirectoryLoader(tmp_path), []
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path]) as writer:
        while writer.poll() is None:
            seen += loader.load()
    assert [*seen, *loader.load()] == [b"%d" % i for i in range(300)]
    assert not loader.out_of_order_writes_detected
    (tmp_path / "000").write_bytes(frame(pa.array([b"late"]))[0].as_py())
    assert list(loader.load()) == []
    assert loader.out_of_order_writes_detected


def test_a_missing_directory(tmp_path):
    with pytest.raises(StorageError, match="deleted"):
        list(DirectoryLoader(tmp_path / "gone").load())
