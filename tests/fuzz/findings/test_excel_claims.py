import tracemalloc

import openpyxl
import pytest

from recordmill import DataError
from recordmill.io_connectors import ExcelSource
from tests.support.helpers import read_table


def workbook(path, value, style="General"):
    book = openpyxl.Workbook()
    book.active.append(["a"])
    book.active.append([value])
    book.active["A2"].number_format = style
    book.save(path)
    return ExcelSource(path=path)


def test_a_date_that_makes_calamine_panic(tmp_path):
    with pytest.raises(DataError, match="date far out of range"):
        read_table(workbook(tmp_path / "a.xlsx", -1e18, "yyyy-mm-dd"))


def test_a_small_workbook_takes_no_room_for_the_largest(tmp_path):
    source = workbook(tmp_path / "a.xlsx", 1)
    tracemalloc.start()
    try:
        assert read_table(source).to_pylist() == [{"a": 1}]
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
