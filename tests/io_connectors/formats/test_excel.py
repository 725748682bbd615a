"""Workbooks that openpyxl, XlsxWriter and pandas write, judged by openpyxl."""

import datetime
import importlib.util
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from recordmill.io_connectors import ExcelSource
from tests.support.contract import SourceContract
from tests.support.helpers import Recorder, read_table

ROWS = [["id", "price", "name"], [1, 2.5, "a"], [2, 1.234, "b"]]
COLUMNS = {"id": [1, 2], "price": [2.5, 1.234], "name": ["a", "b"]}


def workbook(path, rows, change=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if change:
        change(book)
    book.save(path)
    return path


def read(path, **options):
    """The columns, and the warnings as one text."""
    source = ExcelSource(path=path, **options)
    return read_table(source).to_pydict(), " ".join(source.plan().warnings)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.xlsx"


class TestExcel(SourceContract):
    def split_options(self):
        return [{}, {"split_bytes": 1}]

    @pytest.fixture
    def stored(self):
        return pa.table({"id": range(6), "text": ['a "b",\nc', None, " größe "] * 2})

    @pytest.fixture
    def make_source(self, tmp_path, stored):
        rows = [list(row.values()) for row in stored.to_pylist()]
        workbook(tmp_path / "a.xlsx", [stored.column_names, *rows[:4]])
        workbook(tmp_path / "b.xlsx", [row[::-1] for row in [stored.column_names, *rows[4:]]])
        return lambda **options: ExcelSource(path=tmp_path, **options)


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_pandas_files(path, engine):
    times = [datetime.datetime(2024, 2, 29), datetime.datetime(2024, 3, 1, 1, 2, 3)]
    columns = {
        "id": [-7, 10**15],
        "zip": ["01234", "99999"],
        "score": [1e-7, None],
        "good": [True, False],
        "day": [time.date() for time in times],
    }
    pd.DataFrame(columns | {"at": times}).to_excel(path, engine=engine, index=False)
    assert read(path) == (columns | {"at": [t.replace(tzinfo=datetime.UTC) for t in times]}, "")


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.floats(-1e15, 1e15) | st.integers(-(10**15), 10**15), min_size=1, max_size=9))
def test_numbers_are_those_that_openpyxl_reads(tmp_path_factory, numbers):
    path = workbook(tmp_path_factory.mktemp("n") / "a.xlsx", [["x"], *([n] for n in numbers)])
    _, *wanted = (value for (value,) in openpyxl.load_workbook(path).active.values)
    assert read(path) == ({"x": wanted}, "")


@pytest.mark.parametrize(
    ("rows", "options", "warning"),
    [
        ([["Sales\nof May"], [], *ROWS], {}, "took row 3 for the header"),
        ([["a\nb", "c", "d"], *ROWS], {"skip_rows": 1}, ""),
        ([[], *([None, *row] for row in ROWS)], {}, ""),
        ([[row[0], None, *row[1:]] for row in ROWS], {}, ""),
        ([*ROWS[:2], [], ROWS[2]], {}, "skipped 1 row(s)"),
        ([ROWS[0], ["1", "2.5", "a"], ROWS[2]], {}, ""),
        ([ROWS[0], [1, "2,5", "a"], ROWS[2]], {"decimal": ","}, ""),
        (ROWS[1:], {"header": False, "schema": "id:int:1,price:float:1,name:str:1"}, ""),
    ],
)
def test_untidy_sheets(path, rows, options, warning):
    columns, warnings = read(workbook(path, rows), **options)
    assert columns == COLUMNS | {"price": pytest.approx(COLUMNS["price"])}
    assert warning in warnings and bool(warning) == bool(warnings)


def test_a_late_value_outside_the_header_is_kept(path):
    columns, _ = read(workbook(path, [["a", "b"], *[[1, 2]] * 99, [1, 2, "note"]]))
    assert columns["column_3"] == [None] * 99 + ["note"]


def test_sheets(path):
    def add_sheets(book):
        book.create_sheet("hidden", 0).sheet_state = "hidden"
        book.create_sheet("2024").append(["other"])

    columns, warnings = read(workbook(path, ROWS, add_sheets))
    assert columns == COLUMNS and "read the sheet 'Sheet', and not '2024'" in warnings
    assert read(path, sheet=2024) == read(path, sheet=2) == ({"other": []}, "")
    with pytest.raises(ConfigError, match="Did you mean 'Sheet'"):
        read(path, sheet="sheets")


@pytest.mark.parametrize("result", [0, 4])
def test_a_formula_gives_its_stored_result(path, result):
    with xlsxwriter.Workbook(path, {"date_1904": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "day"])
        sheet.write_formula(1, 0, "=2*2", None, result)
        sheet.write(1, 1, datetime.date(2024, 2, 29), book.add_format({"num_format": "d.m.yy"}))
    columns, _ = read(path, allow_uncalculated=not result)
    assert columns == {"x": [result], "day": [datetime.date(2024, 2, 29)]}
    if not result:
        with pytest.raises(DataError, match="line 2: a formula was never calculated"):
            read(path)


def test_a_stray_cell_names_its_row(path):
    workbook(path, [["x"], *[[1]] * 40, ["lost"]])
    with pytest.raises(DataError, match="line 42, column 'x': 'lost' is not a valid int64"):
        read(path)
    assert read(path, null_values="lost")[0] == {"x": [1] * 40 + [None]}
    context = Recorder()
    assert len(read_table(ExcelSource(path=path, max_bad_rows=1), context)) == 40
    assert [error.line for error in context.rejects] == [42]


def test_limits_and_damage(path, resize):
    workbook(path, ROWS, lambda book: book.active.cell(1_048_576, 16_384, 1))
    with pytest.raises(DataError, match="too large.*stray far cell"):
        read(path)
    path.write_bytes(workbook(path, ROWS).read_bytes()[:-200])
    with pytest.raises(DataError, match="cut short or damaged"):
        read(path)
    with zipfile.ZipFile(workbook(path, ROWS), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", b" " * 200_000)
    resize(largest_workbook=100_000)
    with pytest.raises(DataError, match="holds more than"):
        read(path)


def test_a_missing_extra_gives_the_install_command(path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match="pip install 'python-calamine"):
        ExcelSource(path=path)
