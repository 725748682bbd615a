import gzip

import pyarrow as pa
import pytest

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.formats.files.source import FilesSource
from tests.support.contract import SourceContract
from tests.support.helpers import Recorder, read_table

CONTENTS = {"cat/1.JPG": b"meow", "cat/2.jpg": b"", "dog/1.png": gzip.compress(b"woof", mtime=0)}


@pytest.fixture
def make_source(tmp_path):
    for name, content in {**CONTENTS, "cat/.DS_Store": b"hidden"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return lambda **options: FilesSource(**{"path": tmp_path} | options)


class TestContract(SourceContract):
    @pytest.fixture
    def stored(self, tmp_path):
        paths = [str(tmp_path / name) for name in CONTENTS]
        return pa.table({"path": paths, "content": list(CONTENTS.values())})


@pytest.mark.parametrize("pattern", ["{label}/*", "**/{label}/?.*", r"/(?P<label>\w+)/\d\.\w+$"])
def test_parts_of_the_path_become_columns(make_source, pattern):
    assert read_table(make_source(pattern=pattern))["label"].to_pylist() == ["cat", "cat", "dog"]


def test_a_path_that_does_not_match_is_reported(make_source):
    with pytest.raises(DataError, match=r"1\.JPG: the path does not match"):
        make_source(pattern="{label}/*.jpg").plan()
    context = Recorder()
    assert len(read_table(make_source(pattern="{label}/*.jpg", max_bad_rows=2), context)) == 1
    assert len(context.rejects) == 2
    with pytest.raises(ConfigError, match="pattern"):
        make_source(pattern="{a}/{a}").plan()


def test_extensions_compression_and_the_size_limit(make_source):
    assert read_table(make_source(extensions="jpg"))["content"].to_pylist() == [b"meow", b""]
    unpacked = read_table(make_source(extensions=[".png"], compression="gzip"))
    assert unpacked["content"].to_pylist() == [b"woof"]
    with pytest.raises(DataError, match="max_file_bytes"):
        make_source(max_file_bytes=3).plan()


def test_pictures_named_with_an_underscore_are_read(make_source, tmp_path):
    (tmp_path / "cat/_DSC0001.JPG").write_bytes(b"purr")
    assert b"purr" in read_table(make_source())["content"].to_pylist()


def test_hive_folders_are_not_mixed_in_a_split(tmp_path):
    for day in (1, 2):
        (tmp_path / f"day={day}").mkdir()
        (tmp_path / f"day={day}/a").write_bytes(b"x")
    assert read_table(FilesSource(path=tmp_path))["day"].to_pylist() == [1, 2]


def test_samples(samples, expected):
    table = read_table(FilesSource(path=samples / "images", pattern="{split}/{label}/{name}"))
    sizes = {
        f"images/{r['split']}/{r['label']}/{r['name']}": len(r["content"])
        for r in table.to_pylist()
    }
    assert sizes == {n: facts["size"] for n, facts in expected.items() if n.startswith("images/")}


def test_what_is_asked_for_is_read_whatever_its_name_starts_with(tmp_path):
    wanted = ["_private/_lock.py", "pkg/__init__.py", "pkg/api.py"]
    for name in [*wanted, "README.md", "_SUCCESS", "_temporary/a.py", ".git/a.py", "pkg/._api.py"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")

    def names(path="", **options):
        paths = read_table(FilesSource(path=tmp_path / path, **options))["path"].to_pylist()
        return [path.removeprefix(f"{tmp_path}/") for path in paths]

    assert names(extensions="py") == names("**/*.py") == names("**/*") == wanted
    assert names(extensions="md") == names("*.md") == ["README.md"]
    assert names() == ["pkg/api.py"]


def test_a_pair_is_read_whatever_its_name_starts_with(tmp_path):
    for name in ["_a.wav", "_a.txt", "b.wav", "b.txt", "_classes.txt", "README.md"]:
        (tmp_path / name).write_text(name)
    table = read_table(FilesSource(path=tmp_path, group_by="stem"))
    assert table["txt"].to_pylist() == ["_a.txt", "b.txt"]
