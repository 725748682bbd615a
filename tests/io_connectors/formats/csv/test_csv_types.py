import base64
import datetime as dt
import decimal
import math
import re
import struct

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs._cells import (
    classify,
    parse_moments,
    parse_plain_floats,
    parse_plain_integers,
)
from recordmill.io_connectors.formats.csv.sink import CsvSink
from recordmill.io_connectors.formats.csv.source import CsvSource
from recordmill.schema import parse_type, type_name
from tests.support.helpers import Recorder, read_table, write_table

JAN_31, FEB_1 = dt.date(2024, 1, 31), dt.date(2024, 2, 1)
EVENING = dt.datetime(2024, 1, 31, 22, 30, tzinfo=dt.UTC)


@pytest.fixture
def source_of(tmp_path):
    def source_of(cells, mark=",", **options):
        path = tmp_path / "data.csv"
        quoted = (f'"{cell}"' if mark in cell else cell for cell in cells)
        path.write_text(f"k{mark}v\n" + "".join(f"x{mark}{cell}\n" for cell in quoted))
        return CsvSource(path=path, **options)

    return source_of


@pytest.fixture
def column(source_of):
    def column(cells, **options):
        values = read_table(source_of(cells, **options))["v"]
        return type_name(values.type), values.to_pylist()

    return column


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "", "-3", "+4", " 5 ", "NA", "null"], "int64", [1, None, -3, 4, 5, None, None]),
        ([str(-(2**63)), str(2**63 - 1)], "int64", [-(2**63), 2**63 - 1]),
        (["1", "2.5", "1e3", ".5", "−2", "-inf"], "float64", [1, 2.5, 1e3, 0.5, -2, -math.inf]),
        (["1,234.5", "12"], "float64", [1234.5, 12]),
        (["1,234,567", "1,000"], "int64", [1234567, 1000]),
        (["TRUE", "false", "N/A"], "bool", [True, False, None]),
        (["2024-01-31", "1 Feb 2024", "2024/01/31"], "date", [JAN_31, FEB_1, JAN_31]),
        (["31/01/2024", "01/02/2024"], "date", [JAN_31, FEB_1]),
        (["1/31/2024", "2/1/2024"], "date", [JAN_31, FEB_1]),
        (["2024-02-01T00:00+01:30", "1/31/2024 10:30 PM"], "timestamp", [EVENING] * 2),
        (["", ""], "unknown", [None, None]),
        (["a", "", '""', "NA"], "string", ["a", None, "", "NA"]),
    ],
)
def test_inferred(column, cells, kind, values):
    assert column(cells) == (kind, values)


@pytest.mark.parametrize(
    "cells",
    [
        ["12345", "01234"],
        ["12345678", "04e09220"],
        ["12345678", "12e45678"],
        ["1", str(2**63)],
        ["0.5", str(2**53 + 1)],
        ["+4915112345678"],
        ["1,2", "3,4"],
        ["2024-02-30"],
        ["2024-01-31 10:00:00.123456789"],
        ["31/01/2024", "1/31/2024"],
    ],
)
def test_what_a_type_would_change_stays_text(column, cells):
    assert column(cells) == ("string", cells)


@pytest.mark.parametrize(
    ("usual", "odd", "kind"),
    [
        ("7", "2.5", "float64"),
        ("7", "007", "string"),
        ("7", str(2**64), "string"),
        ("0.5", str(2**60), "string"),
        ("", "7", "int64"),
        ("NA", "2024-01-31", "date"),
        ("2024-01-31", "2024-01-31 10:00", "timestamp"),
        ("01/02/2024", "01/31/2024", "date"),
    ],
)
def test_position_does_not_change_the_result(column, resize, usual, odd, kind):
    resize(type_sample=100, text_block=5000)
    early = column([odd] + [usual] * 300)
    late = column([usual] * 300 + [odd], split_bytes=500)
    assert (early[0], late[0], early[1]) == (kind, kind, late[1][::-1])


@pytest.mark.parametrize("place", [0, 300])
def test_a_stray_word_is_reported_with_its_line(source_of, resize, place):
    resize(type_sample=5)
    cells = ["7"] * 300
    cells.insert(place, "oops")
    with pytest.raises(DataError, match=f"line {place + 2}, column 'v': 'oops'.*null_values"):
        read_table(source_of(cells, split_bytes=400))
    context = Recorder()
    assert len(read_table(source_of(cells, max_bad_rows=1), context)) == 300
    assert [error.line for error in context.rejects] == [place + 2]


def test_many_words_among_numbers_give_text_and_a_warning(source_of):
    plan = source_of(["1", "?", "3"]).plan()
    assert not plan.guessed
    assert "line 3: '?' makes column 'v' text" in plan.warnings[0]


def test_numbers_with_a_unit_give_text_and_a_warning(source_of):
    assert "'$1.50' has a unit" in source_of(["$1.50", "$2"]).plan().warnings[0]


def test_commas_between_tabs_cast_doubt_on_points(tmp_path):
    path = tmp_path / "data.tsv"
    path.write_text("a\tb\n1,5\t12.000\n")
    with pytest.raises(DataError, match=r"column 'b'.*`decimal`"):
        read_table(CsvSource(path=path))
    assert read_table(CsvSource(path=path, decimal=",")).to_pylist() == [{"a": 1.5, "b": 12000}]


def test_null_markers_by_column(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("n,land\n1,NA\n?,?\n3,DE\n")
    table = read_table(CsvSource(path=path, null_values={"n": ["?"]}))
    assert table.to_pydict() == {"n": [1, None, 3], "land": ["NA", "?", "DE"]}


@pytest.mark.parametrize(
    ("cells", "mark", "option", "values"),
    [
        (["01/02/2024"], ",", {"date_format": "%d/%m/%Y"}, [FEB_1]),
        (["1,234"], ",", {"decimal": "."}, [1234]),
        (["1,234"], ";", {"decimal": ","}, [1.234]),
        (["1.234"], ";", {"decimal": ","}, [1234]),
    ],
)
def test_ambiguous_spellings_need_their_option(column, cells, mark, option, values):
    with pytest.raises(DataError, match=f"line 2, column 'v': .*`{next(iter(option))}`"):
        column(cells, mark=mark)
    assert column(cells, mark=mark, **option)[1] == values


def test_one_column_settles_the_spelling_of_another(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("a;b;c;d\n1\u00a0234,5;12.000;31/01/2024;01/02/2024\n")
    assert read_table(CsvSource(path=path)).to_pylist() == [
        {"a": 1234.5, "b": 12000, "c": JAN_31, "d": FEB_1}
    ]


@pytest.mark.parametrize(
    ("kind", "cells", "values", "bad"),
    [
        ("int64", ["", ""], [None, None], "x"),
        ("int8", ["007", "12.0", "1e2", "NaN"], [7, 12, 100, None], "128"),
        ("int64", ["1"], [1], "1.5"),
        ("uint64", [str(2**64 - 1)], [2**64 - 1], "-1"),
        ("float32", ["0.5"], [0.5], "1e39"),
        ("decimal(5,2)", ["1.5"], [decimal.Decimal("1.50")], "1.555"),
        ("bool", ["1", "no"], [True, False], "2"),
        ("date", ["2024-01-31 00:00"], [JAN_31], "2024-01-31 10:00"),
        ("list<int32>", ["1, 2,", "[3]", '""', ""], [[1, 2], [3], [], None], "1,x"),
        ("float32[2]", ["1,2", ""], [[1, 2], None], "1,2,3"),
    ],
)
def test_declared(column, kind, cells, values, bad):
    assert column(cells, schema={"v": kind}) == (kind, values)
    with pytest.raises(DataError, match=f"line {len(cells) + 2}, column 'v'"):
        column([*cells, bad], schema={"v": kind})


def test_any_date_format(column):
    assert column(["20240131"], date_format={"v": "%Y%m%d"}) == ("date", [JAN_31])
    assert column(["20240131"], date_format="%Y%m%d") == ("int64", [20240131])


@given(st.text("-0189/:é ", max_size=10) | st.integers(-(2**64), 2**64).map(str))
def test_plain_integers_agree_with_python(text):
    plain = re.fullmatch(r"-?(0|[1-9][0-9]*)", text) and abs(int(text)) < 2**63
    # A cell is read in one way with text behind it, and in another at the end of the buffer.
    for behind in (["1234567890"], []):
        parsed = parse_plain_integers(pa.array([text, *behind]))
        assert (parsed and parsed[0].as_py()) == (int(text) if plain else None)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.text("-.019e ", max_size=8) | st.from_regex(r"-?[0-9]{1,9}(\.[0-9]{1,9})?", fullmatch=True)
)
def test_plain_floats_agree_with_python_and_with_the_classifier(text):
    plain = re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", text) and len(text.lstrip("-")) <= 15
    for cells in (pa.array([text, None, "1234567890"]), pa.array([text])):
        parsed = parse_plain_floats(cells)
        assert bool(parsed) == bool(plain)
        if parsed:
            assert parsed[0][0].as_py().hex() == float(text).hex()
            assert parsed[0].null_count == cells.null_count
            assert parsed[1] == set(classify(cells.drop_null()).tolist())


@pytest.mark.slow
@given(st.lists(st.datetimes()))
def test_timestamps_agree_with_python(moments):
    parsed = parse_moments(pa.array([moment.isoformat() for moment in moments], pa.string()), False)
    assert parsed.astype("datetime64[us]").tolist() == moments


def test_easytransfer_both_ways(tmp_path):
    vector = base64.urlsafe_b64encode(struct.pack("<2f", -1.5, 3e38)).decode()
    content = f'3000000000\t1,2,3\t"hi\t{vector}\n'
    (tmp_path / "in.tsv").write_text(content.replace("=", ""))
    schema = "label:int:1,ids:int:3,text:str:1,vec:base64:2"
    table = read_table(CsvSource(path=tmp_path / "in.tsv", schema=schema))
    assert table.to_pylist() == [
        {"label": 3 * 10**9, "ids": [1, 2, 3], "text": '"hi', "vec": pytest.approx([-1.5, 3e38])}
    ]
    options = {"header": False, "delimiter": "tab", "quoting": False, "base64": ["vec"]}
    write_table(CsvSink(path=tmp_path / "out", **options), table)
    assert next((tmp_path / "out").glob("part-*")).read_text() == content
    assert read_table(CsvSource(path=tmp_path / "out")).equals(table)


@pytest.mark.parametrize(
    "options", [{"escape_formulas": False}, {"delimiter": ";", "escape_formulas": True}]
)
def test_every_type_reads_back_through_the_manifest(tmp_path, options):
    columns = {
        "uint64": [2**64 - 1, 0],
        "float32": [0.1, -math.inf],
        "float64": [1.7976931348623157e308, 5e-324],
        "bool": [True, False],
        "string": ["'=1\r\n", "NA"],
        "bytes": [b"\xff\0,", b""],
        "date": [JAN_31, dt.date(1, 1, 1)],
        "timestamp": [EVENING, EVENING.replace(microsecond=10)],
        "decimal(20,9)": [decimal.Decimal("-1.5"), decimal.Decimal("1e-9")],
        "list<string>": [["=a", "", 'b"'], []],
        "list<float64>": [[1.0, 1e-7], []],
        "int8[2]": [[1, 2], [-3, 4]],
        "unknown": [None, None],
    }
    table = pa.table({k: pa.array([*v, None], parse_type(k)) for k, v in columns.items()})
    write_table(CsvSink(path=tmp_path, **options), table, shards=2)
    assert read_table(CsvSource(path=tmp_path)).equals(table)


def test_one_column_keeps_its_nulls(tmp_path):
    table = pa.table({"text": [None, "", " ", None]})
    write_table(CsvSink(path=tmp_path), table)
    assert read_table(CsvSource(path=tmp_path, split_bytes=2)).equals(table)


def test_written_text(tmp_path):
    table = pa.table({"=n": [-1.0, None, 0.1], "text": ["=1+1", "", 'a,"b"']})
    write_table(CsvSink(path=tmp_path, escape_formulas=True), table)
    written = next(tmp_path.glob("part-*")).read_text()
    assert written == '\'=n,text\n-1.0,\'=1+1\n,""\n0.1,"a,""b"""\n'


@pytest.mark.parametrize(
    ("values", "options", "error"),
    [
        (["a,b"], {"quoting": False}, DataError),
        ([["a,b"]], {}, DataError),
        ([[""]], {}, DataError),
        ([[1, None]], {}, DataError),
        ([pa.MonthDayNano([1, 0, 0])], {}, ConfigError),
    ],
)
def test_what_would_not_read_back_is_refused(tmp_path, values, options, error):
    with pytest.raises(error, match="column 'v'"):
        write_table(CsvSink(path=tmp_path, **options), pa.table({"v": values}))
