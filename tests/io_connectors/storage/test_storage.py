"""Listing, compression and `FileIO`."""

import bz2
import gzip
import io
import json
import lzma
import random
import zlib

import pyarrow as pa
import pytest
import zstandard

from recordmill import CompressionType, DataError, FileIO, StorageError
from recordmill.io_connectors import CsvSink, CsvSource, storage
from recordmill.io_connectors.datasets.inputs import list_inputs
from recordmill.io_connectors.storage import compression
from tests.support.helpers import read_table, write_table

PACKERS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstandard.compress,
}
CONTENT = random.Random(0).randbytes(3000).hex().encode() * 400


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = "b.csv a.csv x[1].csv sub/c.csv sub/deep/d.csv"
    names += " _SUCCESS .a.csv.crc ~$a.csv Thumbs.db _tmp/e.csv"
    for name in names.split():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text("id\n1\n")
    (tmp_path / "files.list_csv").write_text("17\r\nin/b.csv\r\n\r\n in/a.csv \r\n")
    return tmp_path


@pytest.mark.parametrize(
    ("paths", "wanted"),
    [
        (["in"], "a.csv b.csv sub/c.csv sub/deep/d.csv x[1].csv"),
        (["in/**/*.csv"], "a.csv b.csv sub/c.csv sub/deep/d.csv x[1].csv"),
        (["in/sub/**"], "sub/c.csv sub/deep/d.csv"),
        (["in/b.csv", "in/?.csv"], "b.csv a.csv"),
        (["in/[^a].csv", "in/x[1].csv"], "b.csv x[1].csv"),
        (["files.list_csv"], "b.csv a.csv"),
    ],
)
def test_listing(tree, paths, wanted):
    assert [file.path for file in list_inputs(paths).files] == [
        f"{tree}/in/{n}" for n in wanted.split()
    ]


@pytest.mark.parametrize("path", ["in/*.tsv", "nowhere", "in/a.csv/x"])
def test_no_match_is_an_error(tree, path):
    with pytest.raises(DataError, match="Check the path"):
        list_inputs(["in/a.csv", path])


def test_hive_folders_become_columns(tmp_path):
    for folder in (
        "year=2026/city=S%C3%A3o Paulo/zip=01",
        "year=2025/city=__HIVE_DEFAULT_PARTITION__/zip=2",
    ):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "part.csv").write_text("id\n1\n")
    assert read_table(CsvSource(path=tmp_path)).to_pylist() == [
        {"id": 1, "year": 2025, "city": None, "zip": "2"},
        {"id": 1, "year": 2026, "city": "São Paulo", "zip": "01"},
    ]


def test_a_manifest_names_a_missing_shard_and_cannot_reach_outside(tmp_path):
    write_table(CsvSink(path=tmp_path), pa.table({"id": [1, 2]}), shards=2)
    shard = min(tmp_path.glob("part-*"))
    shard.unlink()
    with pytest.raises(DataError, match=f"{shard.name}.*is missing"):
        list_inputs([str(tmp_path)])
    entries = json.loads((tmp_path / "_manifest.json").read_text())
    entries["shards"][0]["path"] = "../precious"
    (tmp_path / "_manifest.json").write_text(json.dumps(entries))
    with pytest.raises(DataError, match="outside its folder"):
        write_table(CsvSink(path=tmp_path), pa.table({"id": [1]}), overwrite=True)


def unpack(stored):
    return compression.decompressing(
        io.BytesIO(stored), compression.detect(stored[:4096]), "f"
    ).read()


@pytest.mark.slow
@pytest.mark.parametrize("codec", PACKERS)
def test_codecs_are_known_by_content_and_read_whole(codec):
    pack = PACKERS[codec]
    assert unpack(pack(b"") + pack(CONTENT) + pack(b"") + pack(b"end")) == CONTENT + b"end"
    whole = pack(CONTENT)
    for damaged in (whole[:-1], whole[: len(whole) // 2], whole + b"junk after the end"):
        with pytest.raises(DataError, match="cut short or damaged"):
            unpack(damaged)


def test_text_that_starts_like_a_codec_is_text():
    assert {compression.detect(head) for head in (b"x^2,y\n1,2\n3,4\n", b"BZh,name\n1,2\n")} == {
        "none"
    }


@pytest.mark.slow
@pytest.mark.parametrize("level", [None, 6])
@pytest.mark.parametrize("codec", PACKERS)
def test_compressed_bytes_do_not_depend_on_the_size_of_writes(codec, level):
    def packed(step):
        out = io.BytesIO()
        compressor = compression.Compressor(out.write, codec, level)
        for start in range(0, len(content), step):
            compressor.write(content[start : start + step])
        compressor.finish()
        return out.getvalue()

    content = CONTENT[:1_200_000]
    assert packed(7001) == packed(len(content)) and unpack(packed(1 << 20)) == content


def test_urls_are_shown_without_secrets():
    assert storage.display("https://me:pw@127.0.0.1/a.csv?signature=s") == "https://127.0.0.1/a.csv"


def test_file_io_modes(tmp_path):
    path = tmp_path / "f"
    with FileIO(path, "w") as file:
        file.write("één\n")
        with pytest.raises(PermissionError):
            file.read()
    with FileIO(path, "a+") as file:
        file.write(b"two\nend")
        assert (file.readline(), file.tell(), file.size()) == ("één\n", 6, 13)
        assert file.readlines() == ["two\n", "end"] and file.readline() == ""
    with FileIO(path, "r+b") as file:
        file.write(b"EEEEE")
        file.seek(-3, io.SEEK_END)
        assert file.read(2) == b"en"
    assert path.read_text() == "EEEEE\ntwo\nend"
    with pytest.raises(PermissionError):
        FileIO(path).write("x")


@pytest.mark.parametrize("root", ["", "memory://file-io"])
def test_file_functions(tmp_path, root):
    root = root or str(tmp_path)
    FileIO.make_directories(f"{root}/d")
    FileIO.write_atomic(f"{root}/d/a", "text", CompressionType.GZIP)
    assert gzip.decompress(FileIO.read_bytes(f"{root}/d/a")) == b"text"
    FileIO.copy(f"{root}/d/a", f"{root}/d/b")
    with pytest.raises(StorageError, match="exists"):
        FileIO.rename(f"{root}/d/a", f"{root}/d/b")
    FileIO.rename(f"{root}/d/a", f"{root}/c")
    assert FileIO.read_text(f"{root}/c", "GZIP") == "text"
    assert list(FileIO.walk(root)) == [(root, ["d"], ["c"]), (f"{root}/d", [], ["b"])]
    assert FileIO.glob(f"{root}/*/?") == [f"{root}/d/b"]
    FileIO.delete(f"{root}/d", recursive=True)
    assert FileIO.list_directory(root) == ["c"]


def test_a_file_written_behind_the_cache_is_whole(tmp_path):
    blocks = [random.Random(size).randbytes(size) for size in (5, 5 << 20, 100, 4 << 20, 7)]
    with storage.create(f"{tmp_path}/shard", cached=False) as writer:
        for block in blocks:
            writer.write(block)
    assert (tmp_path / "shard").read_bytes() == b"".join(blocks)


@pytest.mark.parametrize("codec", ["gzip", "zlib"])
def test_compressed_bytes_do_not_depend_on_where_the_compressor_lies_in_memory(codec):
    outputs = [io.BytesIO() for _ in range(3)]
    compressors = [compression.Compressor(output.write, codec, None) for output in outputs]
    noise = random.Random(1)
    # About one block in 5,000 shows it, if its first bytes come again.
    blocks = [noise.randbytes(40) * 50 for _ in range(10_000)]
    for compressor in compressors:
        for block in blocks:
            compressor.write(block)
            compressor.end_block()
        compressor.finish()
    assert len({output.getvalue() for output in outputs}) == 1
    assert zlib.decompress(outputs[0].getvalue(), 47) == b"".join(blocks)
