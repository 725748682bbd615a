import pytest

from recordmill import ConfigError, DataError
from recordmill.io_connectors import FilesSource, storage
from tests.support.helpers import Recorder, read_table


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def paired(path, context=None, **options):
    return read_table(FilesSource(path=path, group_by="stem", **options), context).to_pylist()


def test_files_pair_by_name_however_they_are_saved(tmp_path):
    files = {
        "a.JPG": b"1",
        "a.txt": "é".encode("utf-8-sig"),
        "a.b.png": b"2",
        "a.b.TXT": "ü".encode("utf-16"),
    }
    saved(tmp_path, files | {"x/a.jpg": b"3", "x/a.txt": b"1\r\n2", ".DS_Store": b""})
    assert paired(tmp_path, split_bytes=1) == [
        {"stem": "a", "jpg": b"1", "png": None, "txt": "é"},
        {"stem": "a.b", "jpg": None, "png": b"2", "txt": "ü"},
        {"stem": "x/a", "jpg": b"3", "png": None, "txt": "1\n2"},
    ]
    assert [row["image"] for row in paired(tmp_path, members={"image": ["jpg", "png"]})] == [
        b"1",
        b"2",
        b"3",
    ]


def test_folders_of_pictures_and_of_captions(tmp_path):
    saved(tmp_path, {"images/cat/1.jpg": b"1", "captions/cat/1.txt": b"one"})
    rows = paired([tmp_path / "images", tmp_path / "captions/*/*.txt"], pattern="{label}/*")
    assert rows == [{"stem": "cat/1", "jpg": b"1", "txt": "one", "label": "cat"}]


def test_a_renamed_file_spoils_no_other_pair(tmp_path):
    saved(tmp_path, {f"{n}.{kind}": str(n).encode() for n in range(9) for kind in ("jpg", "txt")})
    (tmp_path / "2.txt").rename(tmp_path / "two.txt")
    (tmp_path / "5.txt").write_bytes(b"caf\xe9")
    with pytest.raises(DataError, match="2.jpg, column 'txt': no .txt file has the stem '2'"):
        paired(tmp_path)
    rows = paired(tmp_path, heard := Recorder(), max_bad_rows=3)
    assert len(rows) == 7 and all(row["jpg"].decode() == row["txt"] for row in rows)
    assert [own.file.rpartition("/")[2] for own in heard.rejects] == ["2.jpg", "5.txt", "two.txt"]
    assert paired(tmp_path, Recorder(), optional="txt", max_bad_rows=2)[2]["txt"] is None
    with pytest.raises(ConfigError, match="needs `group_by: stem`"):
        FilesSource(path=tmp_path, optional="txt")


@pytest.mark.slow
def test_load_files_reads_below_its_root_only(job):
    saved(job.folder, {"root/a/1.jpg": b"one", "root2/secret": b"no"})
    (job.folder / "root/link").symlink_to(job.folder / "root2/secret")
    good = ["a/1.jpg", "./a/../a/1.jpg", "a\\1.jpg", str(job.folder / "root/a/1.jpg")]
    bad = ["../root2/secret", str(job.folder / "root2/secret"), "link", "a", "gone.jpg", " "]
    reader, step = (
        job.parquet(file=good + bad),
        {"type": "load_files", "path_column": "file", "root": "root"},
    )
    with pytest.raises(DataError, match="record 5, column 'file': '../root2/secret' is not below"):
        job.table(reader, step)
    steps = (
        reader,
        step | {"max_bad_rows": 6},
        {"type": "write_csv", "path": "out", "if_exists": "overwrite"},
    )
    assert job.table(*steps[:2])["content"].to_pylist() == [b"one"] * 4
    assert [job.run(*steps).status for _ in range(2)] == ["written", "up_to_date"]
    (job.folder / "root/a/1.jpg").write_bytes(b"edited")
    assert job.run(*steps).status == "written"


def test_load_files_on_an_object_store(job, s3):
    for name in ("root/a*", "secret"):
        storage.write_bytes(f"{s3}/{name}", name.encode())
    reader = job.parquet(file=["a*", f"{s3}/root/a*", "../secret", f"{s3}/secret", "/a*"])
    step = {"type": "load_files", "path_column": "file", "root": f"{s3}/root", "max_bad_rows": 3}
    assert job.table(reader, step)["content"].to_pylist() == [b"root/a*"] * 2
