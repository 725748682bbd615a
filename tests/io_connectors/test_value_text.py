import csv
import datetime
import io

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from recordmill import DataError
from recordmill.io_connectors.codecs import _spelling
from recordmill.io_connectors.codecs.value_text import TEXT, joined, scalar_text


def columns(values):
    return st.lists(st.none() | values, max_size=20)


def sliced(values, kind):
    return pa.array([None, *values], kind)[1:]


@given(columns(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 18).map(lambda n: 10**n - 1)))
@example([10**n for n in range(19)] + [-(2**63)])
def test_integers_are_spelt_as_python_does(values):
    assert scalar_text(sliced(values, pa.int64())).to_pylist() == [
        None if value is None else str(value) for value in values
    ]


@given(
    columns(st.builds(lambda n, e: n / 10**e, st.integers(-(10**15), 10**15), st.integers(0, 8)))
)
@example([0.0, -0.0, 1e-6, 999999999.999999, 0.3, 100.0])
@example([1e-7, 1e9, 0.1 + 0.2, float("inf"), float("nan")])
def test_floats_are_spelt_as_arrow_does(values):
    for own in [values, *([value] for value in values)]:
        texts = sliced(own, pa.float64()).cast(TEXT).to_pylist()
        wanted = [text and text + ".0" * text.lstrip("-").isdigit() for text in texts]
        assert scalar_text(sliced(own, pa.float64())).to_pylist() == wanted


@given(columns(st.datetimes() | st.datetimes().map(lambda time: time.replace(microsecond=0))))
@example([datetime.datetime.min, datetime.datetime.max, datetime.datetime(2000, 2, 29)])
def test_times_and_dates_are_spelt_as_python_does(values):
    times = scalar_text(sliced(values, pa.timestamp("us")))
    assert times.to_pylist() == [time and time.isoformat() + "Z" for time in values]
    dates = [time and time.date() for time in values]
    assert scalar_text(sliced(dates, pa.date32())).to_pylist() == [d and str(d) for d in dates]


@pytest.mark.parametrize("day", [-719_163, 2_932_897])
def test_a_year_of_other_than_four_digits_is_refused(day):
    with pytest.raises(DataError, match="outside the years 1 to 9999"):
        scalar_text(pa.array([day], pa.date32()))


@given(st.lists(st.tuples(*[st.none() | st.text(max_size=40)] * 2)), st.none() | st.text())
def test_texts_are_joined(rows, null):
    one, other = (sliced([row[n] for row in rows], TEXT) for n in range(2))
    filled = [[null if text is None else text for text in row] for row in rows]
    wanted = [None if None in row else "§".join(["<", *row]) for row in filled]
    assert joined("<", one, other, separator="§", null=null).to_pylist() == wanted


@given(st.lists(st.text('a,§¢"\r\n', max_size=40), min_size=1), st.sampled_from(",§"))
def test_cells_are_quoted_as_python_does(texts, delimiter):
    wanted = []
    for text in texts:
        csv.writer(line := io.StringIO(), delimiter=delimiter).writerow([text])
        wanted.append(line.getvalue()[:-2])
    cells = _spelling.csv_cells(sliced([*texts, None], TEXT), delimiter.encode())
    assert cells.to_pylist() == [*wanted, ""]
