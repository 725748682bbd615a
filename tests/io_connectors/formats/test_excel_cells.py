"""A cell keeps the type that it is stored with, and a value that is not there stops the run."""

import datetime
import io
import zipfile

import openpyxl
import pytest

from recordmill import DataError
from recordmill.io_connectors import ExcelSource
from tests.io_connectors.formats.test_excel import COLUMNS, ROWS, read, workbook
from tests.support.helpers import Recorder, read_table

SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.xlsx"


def column(path, cells, **options):
    return read(workbook(path, [["x"], *([cell] for cell in cells)]), **options)[0]["x"]


@pytest.mark.parametrize(
    "cells", [["1.1", "1.10"], ["1E5", "2"], ["1", "2"], ["TRUE"], ["1,234"], ["01/02/2024"]]
)
def test_text_stays_text(path, cells):
    assert column(path, cells) == cells
    assert "stored as text" in read(path)[1]


def test_text_among_numbers_is_one_only_if_that_spells_it_back(path):
    assert column(path, [1.1, "2.5", "NA"]) == [1.1, 2.5, None]
    assert column(path, [1.1, "1.10"]) == ["1.1", "1.10"]


def test_options_read_text_as_numbers_and_dates(path):
    assert column(path, ["1.10"], schema={"x": "float64"}) == [1.1]
    assert column(path, ["1,10"], decimal=",") == [1.1]
    assert column(path, ["01/02/2024"], date_format="%d/%m/%Y") == [datetime.date(2024, 2, 1)]


@pytest.mark.parametrize(
    "cells",
    [
        [datetime.timedelta(hours=26, seconds=1.5), datetime.timedelta(minutes=-5)],
        [datetime.time(1, 2, 3), datetime.time(23, 0)],
    ],
)
def test_durations_and_times(path, cells):
    assert column(path, cells) == cells
    assert [value for (value,) in openpyxl.load_workbook(path).active.values][1:] == cells


def test_an_error_is_a_bad_row(path):
    workbook(path, [["a", "b"], [1, "#DIV/0!"], [2, "#N/A"], [3, 5]])
    with pytest.raises(DataError, match="line 2, column 'b': .*#DIV/0!.*`null_values`"):
        read(path)
    assert read(path, null_values="#DIV/0!")[0]["b"] == [None, None, 5]
    kept = read_table(ExcelSource(path=path, max_bad_rows=1), Recorder())
    assert kept.to_pydict() == {"a": [2, 3], "b": [None, 5]}


def test_a_formula_with_no_result_stops_the_run(path):
    workbook(path, [["a", "b"], [1, 2], [2, "=A3*2"]])
    with pytest.raises(DataError, match="line 3: .*never calculated.*`allow_uncalculated"):
        read(path)
    assert read(path, allow_uncalculated=True)[0]["b"] == [2, None]
    assert read(workbook(path, [["Sales", "=TODAY()"], [], *ROWS]))[0] == COLUMNS


def test_merged_cells(path):
    rows = [["Title"], ["group", "n"], ["x", 1], [None, 2], ["y", 3]]
    workbook(path, rows, lambda book: [*map(book.active.merge_cells, ["A1:B1", "A3:A4"])])
    with pytest.raises(DataError, match="line 3, column 'group': .*`merged_cells: fill`"):
        read(path)
    assert read(path, merged_cells="fill")[0] == {"group": ["x", "x", "y"], "n": [1, 2, 3]}
    assert read(path, merged_cells="first")[0]["group"] == ["x", None, "y"]


def test_merges_that_only_widen_a_column_do_not_matter(path):
    rows = [[None, first, None, *rest] for first, *rest in ROWS]
    workbook(path, rows, lambda book: [book.active.merge_cells(f"B{n}:C{n}") for n in (1, 2, 3)])
    assert read(path) == (COLUMNS, "")


def test_totals(path):
    assert read(workbook(path, [*ROWS, ["Total", 3.734]]))[0] == COLUMNS
    with pytest.raises(DataError, match="line 4: .*`total_row"):
        read(workbook(path, [*ROWS, ["Total", 9]]))
    assert read(workbook(path, [*ROWS, ["Total", "=SUM(B2:B3)"]]), total_row=True)[0] == COLUMNS


@pytest.mark.parametrize("first", [ROWS, [], [["Read the next sheet"], ["Thanks"]]])
def test_a_table_on_another_sheet_needs_a_choice(path, first):
    def add_sheet(book):
        sheet = book.create_sheet("February")
        for row in ROWS:
            sheet.append(row)

    with pytest.raises(DataError, match="'February'.*`sheet`"):
        read(workbook(path, first, add_sheet))
    assert read(path, sheet="February") == (COLUMNS, "")


@pytest.mark.parametrize(
    ("part", "change"),
    [
        (SHEET, lambda xml: xml.replace(b'ref="A1:C3"', b'ref="A:C"')),
        (SHEET, lambda xml: xml.replace(b"</v>", b"</v><extLst/>")),
        (SHEET, lambda xml: xml.decode().encode("utf-16")),
        ("xl/_rels/workbook.xml.rels", lambda xml: xml.replace(b"/xl/work", b"./work")),
    ],
)
def test_what_openpyxl_reads_is_not_called_damaged(path, part, change):
    content = workbook(path, ROWS).read_bytes()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name))
    assert list(map(list, openpyxl.load_workbook(path).active.values)) == ROWS
    assert read(path) == (COLUMNS, "")


def ods(path, *rows):
    names = ("office", "table", "text", "manifest")
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in names)
    table = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {spaces}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_ods(tmp_path):
    def text(content, facts=""):
        start = f'<table:table-cell office:value-type="string" {facts}>'
        return f"{start}<text:p>{content}</text:p></table:table-cell>"

    path, header = tmp_path / "a.ods", [text("name"), text("n")]
    seven = '<table:table-cell office:value-type="float" office:value="7"/>'
    assert read(ods(path, header, [text("Ada"), seven])) == ({"name": ["Ada"], "n": [7]}, "")
    tall = text("Ada", 'table:number-rows-spanned="2"')
    ods(path, header, [tall, seven], ["<table:covered-table-cell/>", seven])
    assert read(path, merged_cells="fill")[0]["name"] == ["Ada", "Ada"]
    with pytest.raises(DataError, match="line 2: .*never calculated"):
        read(ods(path, header, [text("Ada"), '<table:table-cell table:formula="of:=1+1"/>']))
