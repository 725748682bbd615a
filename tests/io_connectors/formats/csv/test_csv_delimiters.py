"""Delimiters of several characters or bytes, such as MovieLens' `::`."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import CsvSource
from tests.support.helpers import read_table
from tests.support.tiny_sizes import resized

RATINGS = "".join(f"{1862 + n}::1879::1::983361600\n" for n in range(1000))
MOVIES = "1::Toy Story (1995)::Animation|Comedy\n2::City, The: Part 2::Drama|War\n3::Up::Drama\n"


def read(content, **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.dat").write_bytes(content.encode())
        return read_table(CsvSource(path=f"{folder}/in.dat", **options))


@pytest.mark.parametrize("split_bytes", [None, 1001])
def test_ratings(split_bytes):
    table = read(RATINGS, delimiter="::", header=False, split_bytes=split_bytes)
    assert table.to_pydict() == {
        "column_1": list(range(1862, 2862)),
        "column_2": [1879] * 1000,
        "column_3": [1] * 1000,
        "column_4": [983361600] * 1000,
    }


@pytest.mark.parametrize(
    "options", [{}, {"header": False}, {"schema": {"a": "int64", "b": "string"}}]
)
@pytest.mark.parametrize(
    ("content", "mark"), [(RATINGS, "::"), (MOVIES, "::"), ("a¦b¦c\n1¦2¦3\n", "¦")]
)
def test_without_the_option_the_message_suggests_it(content, mark, options):
    with pytest.raises(DataError, match=f'line 1: .*Set `delimiter: "{mark}"`'):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("address\nfe80::1\nfe80::2\n", {}),
        ("fe80::1\nfe80::2\n", {"header": False}),
        ("a::b::c\nd::e::f\n", {"header": False, "schema": {"path": "string"}}),
        ("std::map,1\nstd::set,2\n", {"header": False}),
        ("x::y\na::b\nc::d\n", {"delimiter": ","}),
    ],
)
def test_such_marks_can_be_text(content, options):
    assert all("::" in value for value in read(content, **options).column(0).to_pylist())


@pytest.mark.parametrize(
    "content", ["Title\n\na::b\n1::x\n::\n", "a:: b\r\n1:: x\r\n", 'a::b::\n"1"::"x"::\n']
)
def test_untidy_files(content):
    assert read(content, delimiter="::").to_pylist() == [{"a": 1, "b": "x"}]


@pytest.mark.slow
@given(
    mark=st.sampled_from(["::", "|~|", "§", "\t\t", " | "]),
    rows=st.lists(st.tuples(*[st.text(':|~§\t"\n\x1fa,', min_size=1, max_size=5)] * 2), max_size=9),
    block=st.sampled_from([1, 1 << 20]),
    padding=st.integers(4040, 4096),
)
def test_any_text_reads_back(mark, rows, block, padding):
    def cell(text):
        is_plain = not set(text) & set('"\n\x1f') and (text + mark).index(mark) == len(text)
        return text if is_plain else '"' + text.replace('"', '""') + '"'

    # The first block ends somewhere among the rows.
    rows = [("p" * (padding + (60 << 10)), "q"), *rows]
    lines = [f"n{mark}a{mark}b", *(mark.join(["0", *map(cell, row)]) for row in rows)]
    with resized(text_block=block):
        schema = {"a": "string", "b": "string"}
        table = read("\n".join(lines), delimiter=mark, schema=schema, quoting=True, header=True)
    assert [(row["a"], row["b"]) for row in table.to_pylist()] == rows


def test_bad_rows_are_kept_as_they_were(job):
    (job.folder / "in.dat").write_text("a::b\n1::2\nx::3\n4\n5::6\x1f7\n")
    reader = {"type": "read_csv", "path": "in.dat", "delimiter": "::", "max_bad_rows": 3}
    reader["bad_row_content"] = True
    out = job.through(reader | {"schema": {"a": "int64", "b": "string"}})
    rejects = [json.loads(line) for line in next(out.glob("_rejects/*")).open()]
    assert [(own["line"], own["content"]) for own in rejects] == [
        (3, "x::3"),
        (4, "4"),
        (5, "5::6\x1f7"),
    ]


@pytest.mark.parametrize("mark", ["", '":', ":\n", ":" * 17])
def test_impossible_delimiters(mark):
    with pytest.raises(ConfigError, match="delimiter"):
        CsvSource(path="x", delimiter=mark)
