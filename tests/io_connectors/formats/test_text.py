"""`read_text`, against Python's own lines, and telling text from tables."""

import gzip
import io
import itertools

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recordmill import DataError
from recordmill.io_connectors import TextSource
from recordmill.io_connectors.detect import format_of
from tests.support.contract import SourceContract
from tests.support.helpers import Recorder, read_table


def read(folder, content, context=None, **options):
    (folder / "in").write_bytes(content)
    return read_table(TextSource(path=folder / "in", **options), context)


class TestParagraphs(SourceContract):
    @pytest.fixture
    def stored(self, tmp_path):
        (tmp_path / "in").write_bytes("\ufeffone\r\n two\r\n \r\n\r\ngröße\n\n\nlast".encode())
        return pa.table({"text": ["one\n two", "größe", "last"]})

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: TextSource(path=tmp_path / "in", by="paragraph", **options)


def model(text, by):
    text = io.StringIO(text, newline=None).read()
    lines = [(line.removesuffix("\n"), n) for n, line in enumerate(io.StringIO(text), 1)]
    if by != "paragraph":
        return lines if by == "line" else [(text, 1)]
    runs = [list(run) for _, run in itertools.groupby(lines, lambda line: not line[0].strip())]
    return [("\n".join(line for line, _ in run), run[0][1]) for run in runs if run[0][0].strip()]


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text("aé \t\r\n\n", max_size=30),
    st.sampled_from(["line", "paragraph", "file"]),
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"]),
)
def test_rows_and_lines_equal_a_plain_model(tmp_path, resize, text, by, split, block, encoding):
    resize(text_block=block)
    options = {"by": by, "split_bytes": split, "encoding": encoding, "origin": True}
    table = read(tmp_path, text.encode(encoding), **options)
    assert [(row["text"], row["line"]) for row in table.to_pylist()] == model(text, by)


@pytest.mark.parametrize("by", ["line", "paragraph"])
@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("bad", [b"caf\xe9", b"a\0"])
def test_bytes_that_are_no_text_name_their_line(tmp_path, by, size, bad):
    content = b"one\n\ntwo\n" + bad + b"\n\nlast"
    cause = "it has a NUL byte" if b"\0" in bad else "this is not UTF-8 text"
    with pytest.raises(DataError, match=f"in, line 4: {cause}"):
        read(tmp_path, content, by=by, split_bytes=size)
    table = read(tmp_path, content, Recorder(), by=by, split_bytes=size, max_bad_rows=1)
    wanted = ["one", "", "two", "", "last"] if by == "line" else ["one", "last"]
    assert table["text"].to_pylist() == wanted


def test_a_character_that_a_line_end_divides_is_bad(tmp_path):
    with pytest.raises(DataError, match="line 1: this is not UTF-8"):
        read(tmp_path, b"\xc3\n\xa9\n")


@pytest.mark.parametrize("length", [11, 300_000])
def test_a_long_line_is_refused(tmp_path, length):
    with pytest.raises(DataError, match="line 2: the line is longer than 10 bytes"):
        read(tmp_path, b"a\n" + b"b" * length + b"\n", max_line_bytes=10)


def test_compression_and_other_content(tmp_path):
    assert read(tmp_path, gzip.compress(b"a\nb\n"))["text"].to_pylist() == ["a", "b"]
    with pytest.raises(DataError, match="Set `encoding: utf-16`"):
        read(tmp_path, "a".encode("utf-16"))
    with pytest.raises(DataError, match="this is a PDF document"):
        read(tmp_path, b"%PDF-1.4\n")


TEXTS = [
    "The tide was out.\nBoats lay on the mud, and gulls stood by.\n",
    "Well, it rained.\nSo, we stayed.\n",
    "When the boats came in, we ran\nand ran to the pier, as ever\n",
    "A Title\n\nFirst, some words.\nThen, more words, and more.\n",
    "The town had 12,000 people then.\nIt has more than 30,000 now.\n",
    "\tAn indented start\n\tand another\n",
    "cod\neel\nherring\n",
    '"Come in," she said.\nHe did.\n',
    "港に船が来た。\n雨が降った、風も吹いた。\n",
    "One line, and no more.",
]
TABLES = [
    "id,text\n1,a\n",
    "id,text\n",
    "id,text\n1,a,stray\n2\n3\n",
    "id, name\n1, Cod\n",
    "A fine film, I thought.\t1\nDull.\t0\n",
    "Sales by port\n\nport;tons\nA;1,5\nB;2,5\n",
    "1::2::5\n1::3::4\n",
    "score\n1.5\n2\n",
    '"text"\n"a, b"\n',
    "",
]


@pytest.mark.parametrize("name", ["in.txt", "in"])
@pytest.mark.parametrize("content", TEXTS + TABLES)
def test_text_is_told_from_a_table(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert format_of(str(tmp_path / name), None, {}) == ("text" if content in TEXTS else "csv")


def test_a_name_or_an_option_decides_first(tmp_path):
    for name, content in {"a.csv": TEXTS[0], "a.txt": TEXTS[0], "b.txt": TABLES[0]}.items():
        (tmp_path / name).write_text(content)
    assert format_of(str(tmp_path / "a.csv"), None, {}) == "csv"
    assert format_of(str(tmp_path / "a.txt"), None, {"header": False}) == "csv"
    assert format_of(str(tmp_path / "b.txt"), None, {"by": "line"}) == "text"


def test_tables_of_others_stay_tables(samples):
    paths = sorted((samples / "csv").glob("*.txt"))
    assert paths and {format_of(str(path), None, {}) for path in paths} == {"csv"}
