import io
import re
import tarfile

import pyarrow as pa
import pytest
import webdataset

import recordmill
from recordmill import ConfigError, DataError
from recordmill.io_connectors import WebDatasetSink, WebDatasetSource
from tests.support.contract import ConnectorContract
from tests.support.helpers import Recorder, read_table, write_table
from tests.support.workbench import command, contents


class TestContract(ConnectorContract):
    def split_options(self):
        return [{"split_bytes": size} for size in (1, 512, 3000, 9000)]

    @pytest.fixture(params=[{}, {"compression": "gzip"}], ids=["plain", "gzip"])
    def make_sink(self, tmp_path, request):
        return lambda **options: WebDatasetSink(path=tmp_path / "out", **request.param, **options)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: WebDatasetSource(path=tmp_path / "out", **options)


KEYS = [
    "a",
    "v1.2/b.c",
    "../up",
    "/root/",
    "100%2E",
    "__meta__/x",
    "ü" * 99,
    "x" * 96,
    "x" * 97,
    "\0",
]


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_library_reads_what_we_write(tmp_path, compression):
    rows = [
        {
            "name": key,
            "image": bytes(511 + n),
            "label": n,
            "facts": {"n": [n]},
            "text": "é" * n or None,
        }
        for n, key in enumerate(KEYS)
    ]
    members = {"bin": "image", "cls": "label", "JSON": "facts", "en.txt": "text"}
    sink = WebDatasetSink(path=tmp_path, key="name", members=members, compression=compression)
    write_table(sink, pa.Table.from_pylist(rows))
    (shard,) = tmp_path.glob("part-*")
    samples = list(webdataset.WebDataset([str(shard)], shardshuffle=False).decode())
    assert [[own.get(name) for name in ("bin", "cls", "json", "en.txt")] for own in samples] == [
        list(row.values())[1:] for row in rows
    ]
    assert samples[0]["__key__"] == "a" and samples[6]["__key__"] == KEYS[6]
    with tarfile.open(shard) as archive:
        assert all(tarfile.data_filter(own, "/x").name == own.name for own in archive)
    assert recordmill.open_dataset(tmp_path).to_arrow().to_pylist() == rows
    assert not command("verify", tmp_path).returncode


@pytest.mark.slow
def test_we_read_what_the_library_writes(tmp_path):
    samples = [{"__key__": f"d.x/{n}", "jpg": bytes([n]), "cls": n, "txt": "é"} for n in range(150)]
    samples[-1]["json"] = {"a": 1}
    with webdataset.TarWriter(str(tmp_path / "0.tar")) as writer:
        for sample in samples:
            writer.write(sample)
    (tmp_path / "0.json").write_text("{}")
    rows = recordmill.open_dataset(tmp_path).to_arrow().to_pylist()
    assert rows == [own | {"json": '{"a":1}' if "json" in own else None} for own in samples]
    renamed = WebDatasetSource(path=tmp_path, key="id", members={"json": "facts", "JPG": "image"})
    assert read_table(renamed).column_names == ["id", "facts", "image"]
    with pytest.raises(ConfigError, match="Did you mean 'jpg'"):
        read_table(WebDatasetSource(path=tmp_path, members=["jpeg"]))


def archive(path, *members):
    with tarfile.open(path, "w") as own:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            own.addfile(member, io.BytesIO(content))
    return path


def test_files_as_people_pack_them(tmp_path):
    members = [
        ("./._a.JPG", b"x"),
        ("./a.JPG", b"1"),
        ("LICENSE", b""),
        ("./b.jpg", b"2"),
        ("./c.txt", b""),
    ]
    one = archive(tmp_path / "one.tar", *members)
    one.write_bytes(one.read_bytes() * 2)
    found = read_table(WebDatasetSource(path=one), heard := Recorder())
    assert found["jpg"].to_pylist() == [b"1", b"2", None] * 2
    assert "no extension" in heard.warnings[0] and "lack a member" in heard.warnings[-1]


def test_whole_samples_draw_no_warning(tmp_path):
    file = archive(tmp_path / "one.tar", *((name, b"1") for name in ["a.cls", "a.txt"]))
    assert len(read_table(WebDatasetSource(path=file), heard := Recorder())) == 1
    assert not heard.warnings


def test_a_sample_whose_members_lie_apart_is_refused(tmp_path):
    file = archive(tmp_path / "one.tar", *((name, b"1") for name in ["a.jpg", "b.jpg", "a.txt"]))
    with pytest.raises(DataError, match="byte offset 2048: .*--sort=name"):
        read_table(WebDatasetSource(path=file))


def test_a_link_is_a_bad_sample(tmp_path):
    link = tarfile.TarInfo("b.jpg")
    link.type, link.linkname = tarfile.LNKTYPE, "a.jpg"
    with tarfile.open(file := archive(tmp_path / "one.tar", ("a.jpg", b"1")), "a") as tar:
        tar.addfile(link)
    with pytest.raises(DataError, match="record 2.*is a link.*--hard-dereference"):
        read_table(WebDatasetSource(path=file))


@pytest.mark.parametrize(
    ("extension", "value", "error"),
    [
        ("npy", [1.5], ConfigError),
        ("depth.png", "a.png", ConfigError),
        ("cls", 0.5, ConfigError),
        ("json", "hello", DataError),
        ("id", "u1", DataError),
    ],
)
def test_a_member_must_fit_its_extension(tmp_path, extension, value, error):
    table = pa.table({"x": [value]})
    with pytest.raises(error, match="readers take a .* member for") as caught:
        write_table(WebDatasetSink(path=tmp_path, members={extension: "x"}), table)
    advised = re.search(r"as in \{(.*): x\}", str(caught.value))[1]
    write_table(WebDatasetSink(path=tmp_path, members={advised: "x"}), table)
    shards = [str(shard) for shard in tmp_path.glob("part-*")]
    (sample,) = webdataset.WebDataset(shards, shardshuffle=False).decode()
    assert sample[advised] == value


def test_text_that_fits_its_extension_is_stored_as_it_is(tmp_path):
    table = pa.table({"json": ['{"a": 1}', None], "cls": ["7", "8"]})
    write_table(WebDatasetSink(path=tmp_path), table, context=(heard := Recorder()))
    assert read_table(WebDatasetSource(path=tmp_path)) == table
    assert [warning[:25] for warning in heard.warnings] == ["1 sample(s) have no .json"]


@pytest.mark.parametrize("size", [0, 100, 1024, 1100, 1536, 1537, 2048])
def test_a_file_that_is_cut_short_is_refused(tmp_path, size):
    file = archive(tmp_path / "one.tar", ("a.txt", b"one"), ("b.txt", b"two"))
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(DataError, match="one.tar, byte offset .*cut short"):
        read_table(WebDatasetSource(path=file))


def test_a_packed_table_is_not_taken_for_samples(tmp_path):
    with pytest.raises(DataError, match="a tar archive. Unpack it first"):
        recordmill.open_dataset(archive(tmp_path / "one.tar", ("train.csv", b"a\n1\n")))


def test_bad_samples(tmp_path):
    members = [
        ("a.txt", b"\xff"),
        ("b.cls", b"cat"),
        ("c.txt", b""),
        ("c.TXT", b""),
        ("d.cls", b"4\n"),
    ]
    file = archive(tmp_path / "one.tar", *members)
    assert read_table(WebDatasetSource(path=file), heard := Recorder())["cls"].to_pylist() == [4]
    assert [(own.record, own.offset) for own in heard.rejects] == [(1, 0), (2, 1024), (3, 2048)]
    file.write_bytes(file.read_bytes().replace(b"b.cls", b"x.cls"))
    with pytest.raises(DataError, match="bad checksum"):
        read_table(WebDatasetSource(path=file, members=["txt"]))


@pytest.mark.slow
def test_rows_that_would_be_lost_are_bad(job):
    reader = job.parquet(stem=["a", "a", None, "b", "a", "c"], txt=["1", "2", "3", None, "5", "6"])
    with pytest.raises(DataError, match="record 2, column 'stem': the row before has the key 'a'"):
        job.through(reader, to="webdataset")
    out = job.through(reader, to="webdataset", write={"max_bad_rows": 4})
    assert recordmill.open_dataset(out).to_arrow()["txt"].to_pylist() == ["1", "6"]
    assert sum(own.count(b"\n") for name, own in contents(out).items() if "_rejects" in name) == 4
    with pytest.raises(ConfigError, match="the extension comes first"):
        job.through(reader, to="webdataset", write={"members": {"txt": "caption"}})
