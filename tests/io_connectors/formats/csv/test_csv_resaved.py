"""CSV files that went through a spreadsheet or a data frame."""

import csv
import datetime
import re

import pandas as pd
import pyarrow as pa
import pytest

from recordmill.io_connectors import CsvSource
from tests.support.helpers import read_table

CELLS = {"n": ["12", "-3"], "x": ["1.5", "2"], "ok": ["true", "False"], "d": ["2026-01-31"] * 2}


@pytest.fixture
def source_of(tmp_path):
    def source_of(columns, quoting=csv.QUOTE_MINIMAL, **options):
        with open(tmp_path / "in.csv", "w", newline="", encoding="utf-8") as file:
            rows = zip(*columns.values(), strict=True)
            csv.writer(file, quoting=quoting).writerows([columns, *rows])
        return CsvSource(path=tmp_path / "in.csv", **options)

    return source_of


@pytest.mark.parametrize("form", ["{}\u00a0", "\u00a0{}", "\u202f {} \u00a0", "{}\u202f"])
@pytest.mark.parametrize("schema", [None, {"n": "int32", "x": "decimal(5,2)", "ok": "bool"}])
def test_no_break_spaces_beside_values(source_of, form, schema):
    clean = read_table(source_of(CELLS, schema=schema))
    padded = {name: list(map(form.format, cells)) for name, cells in CELLS.items()}
    assert read_table(source_of(padded, schema=schema)) == clean


def test_a_letter_that_ends_in_the_same_byte_is_no_space(source_of):
    assert read_table(source_of({"a": ["1à", "2à"]}))["a"].to_pylist() == ["1à", "2à"]


def test_empty_cells_of_a_fully_quoted_file(source_of):
    holed = {name: [*cells, ""] for name, cells in CELLS.items()} | {"id": "123"}
    clean = read_table(source_of(holed))
    assert clean["n"].to_pylist() == [12, -3, None]
    assert read_table(source_of(holed, csv.QUOTE_ALL)) == clean


@pytest.mark.parametrize("options", [{}, {"na_rep": "NaN"}, {"quoting": csv.QUOTE_ALL}])
def test_ids_that_pandas_made_floats(tmp_path, options):
    frame = pd.DataFrame({"user": [1, None, 30], "price": [1.0, 2.5, 3.0]})
    frame.to_csv(path := tmp_path / "in.csv", index=False, **options)
    (warning,) = CsvSource(path=path).plan().warnings
    assert "line 2: column 'user' is float64" in warning and "'1.0'" in warning
    declared = CsvSource(path=path, schema={"user": "int64"})
    assert read_table(declared)["user"].to_pylist() == [1, None, 30]
    assert not declared.plan().warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cell", "hour"), [("orderDate", "46053", 0), ("created_at", "46053.3333333333333", 8)]
)
def test_dates_as_day_numbers(job, source_of, name, cell, hour):
    reader = {"type": "read_csv", "path": source_of({name: [cell], "n": [1]}).path}
    job.through(reader)
    (warning,) = job.summary.warnings
    advice = re.search(r"count of days. If so, derive (.*)\. If not", warning)[1]
    table = job.table(reader, {"type": "derive", "columns": {name: advice}})
    assert table[name].to_pylist() == [datetime.datetime(2026, 1, 31, hour, tzinfo=datetime.UTC)]


@pytest.mark.parametrize(
    ("name", "cells", "warns"),
    [
        ("Datum", range(46000, 46030), True),
        ("order_id", range(46000, 46030), False),
        ("salary", range(30000, 90000, 2000), False),
        ("day", range(1, 31), False),
        ("rate", [46053, 46054], False),
    ],
)
def test_which_numbers_are_doubted(source_of, name, cells, warns):
    plan = source_of({name: cells, "n": range(len(cells))}).plan()
    assert plan.schema.field(name).type == pa.int64() and bool(plan.warnings) == warns


def test_empty_text_of_a_fully_quoted_file_draws_a_warning(source_of):
    columns = {"id": [1, 2], "note": ['a "b",\nc', ""]}
    (warning,) = source_of(columns, csv.QUOTE_ALL).plan().warnings
    assert "every cell is in quotes" in warning and "'note'" in warning
    for options, empty in [({"null_values": [""]}, None), ({"schema": {"note": "string"}}, "")]:
        settled = source_of(columns, csv.QUOTE_ALL, **options)
        assert read_table(settled)["note"][1].as_py() == empty and not settled.plan().warnings
    assert not source_of(columns, csv.QUOTE_NONNUMERIC).plan().warnings
