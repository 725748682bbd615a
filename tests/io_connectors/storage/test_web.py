"""Files on web servers, which need not serve ranges, tell a length or date their replies."""

import contextlib
import gzip
import io
import itertools

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recordmill import DataError
from recordmill.io_connectors import CsvSource, ParquetSource, storage
from recordmill.io_connectors.storage import files
from tests.support.helpers import read_table
from tests.support.loopback import serving

ROWS = pa.table({"id": range(30_000)})
CSV = b"id\n" + b"".join(b"%d\n" % number for number in range(len(ROWS)))


@contextlib.contextmanager
def served(content, headers=dict):
    with serving(lambda *_: (200, headers(), content)) as url:
        yield f"{url}/data"
    files.lacks_ranges.cache_clear()


@pytest.mark.parametrize("tells_length", [True, False])
def test_a_server_with_no_ranges_is_streamed(resize, tells_length):
    resize(remote_block=1000, split=1000)
    pq.write_table(ROWS, parquet := io.BytesIO(), row_group_size=5000)
    for reader, content in [(CsvSource, CSV), (ParquetSource, parquet.getvalue())]:
        # The length of a compressed reply is not that of the file.
        reply = [content] if tells_length else [gzip.compress(content), lambda: COMPRESSED]
        with served(*reply) as url:
            assert read_table(reader(path=url)) == ROWS
            assert len(reader(path=url).plan().splits) == 1
            assert storage.read_bytes(url, 70_000, 70_009) == content[70_000:70_009]


COMPRESSED = {"Content-Encoding": "gzip"}


def test_an_empty_file_has_no_first_byte():
    with serving(lambda _, __, headers, ___: (416 if headers["Range"] else 200, {}, b"")) as url:
        assert not len(read_table(CsvSource(path=f"{url}/empty")))


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", "Content-MD5", "Digest"])
def test_a_version_follows_what_the_server_tells(header):
    stamp = {header: "a"}
    with served(b"id\n1\n", stamp.copy) as url:
        assert list(CsvSource(path=url).plan().inputs.values()) == ["5:a"]
        stamp.clear()
        assert list(CsvSource(path=url).plan().inputs.values()) == ["5:"]


@pytest.mark.parametrize("key", ["blob_id", "xet_hash"])
def test_a_version_on_the_hub(key):
    assert storage.version_of({"size": 5, key: "a", "last_commit": None}) == "5:a"


@pytest.mark.slow
def test_a_date_that_follows_the_clock_is_no_change_but_a_new_date_is():
    clock = itertools.count()
    with served(b"id\n1\n", lambda: {"Last-Modified": str(next(clock))}) as url:
        assert read_table(CsvSource(path=url))["id"].to_pylist() == [1]
    stamp = {"Last-Modified": "Monday"}
    with served(b"id\n1\n", stamp.copy) as url:
        plan = (source := CsvSource(path=url)).plan()
        stamp["Last-Modified"] = "Tuesday"
        with pytest.raises(DataError, match="changed during the run"):
            source.check_unchanged(plan)


def test_a_range_on_the_hub_is_not_read_past(monkeypatch):
    from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

    fetched = []

    class File(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append((start, end))
            return CSV[start:end]

    class Hub(AbstractFileSystem):
        def _open(self, path, mode, **options):
            return File(self, path, mode, size=len(CSV), **options)

    monkeypatch.setattr(files, "filesystem", lambda path: Hub())
    assert storage.read_bytes("hf://datasets/a/b/c.csv", 3, 9) == CSV[3:9]
    assert fetched == [(3, 9)]
