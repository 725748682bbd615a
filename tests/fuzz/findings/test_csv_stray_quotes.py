"""Lines that hold nothing but quotes and blanks."""

import pytest

from recordmill import DataError
from recordmill.io_connectors import CsvSource
from tests.fuzz.inputs import stored
from tests.support.helpers import read_table


@pytest.mark.parametrize("stray", [b'"', b'" ""', b'""",'])
@pytest.mark.parametrize("above", [b"", b"\n", b"a,b\n"])
@pytest.mark.parametrize(
    "options", [{}, {"header": False, "schema": {"a": "string", "b": "int64"}}]
)
def test_a_stray_quote_is_reported_with_its_line(tmp_path, stray, above, options):
    above = above.replace(b"b", b"1") if options else above
    path = stored(tmp_path, "in.csv", above + stray + b"\nx,2\n")
    with pytest.raises(DataError, match="quote") as refusal:
        read_table(CsvSource(path=path, **options))
    assert refusal.value.line == above.count(b"\n") + 1


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("place", range(3))
def test_an_empty_row_whose_cells_are_all_quoted(tmp_path, delimiter, place):
    lines = ['"a","b"', '"x","y"']
    lines.insert(place, '"",""')
    path = stored(tmp_path, "in.csv", "\n".join(lines).replace(",", delimiter).encode())
    rows = read_table(CsvSource(path=path)).to_pylist()
    assert [row for row in rows if any(row.values())] == [{"a": "x", "b": "y"}]


@pytest.mark.parametrize("lines", [1, 20_000, 60_000])
@pytest.mark.parametrize("start", ["", "\n"])
def test_a_first_cell_of_many_lines(tmp_path, start, lines):
    text = start + "word\n" * lines
    path = stored(tmp_path, "in.csv", f'"{text}",1\nx,2\n'.encode())
    source = CsvSource(path=path, header=False, schema={"a": "string", "b": "int64"})
    assert read_table(source).to_pydict() == {"a": [text, "x"], "b": [1, 2]}
