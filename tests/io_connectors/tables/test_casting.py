import datetime
import math
from decimal import Decimal

import pyarrow as pa
import pytest

from recordmill import DataError
from recordmill.io_connectors.tables.casting import check_fits, fit

NOON = datetime.datetime(2026, 1, 31, 12, 0, 0, 1)
MAP = pa.map_(pa.string(), pa.int64())
REQUIRED = pa.struct([pa.field("a", pa.int32(), nullable=False)])


def fitted(values, kind):
    batch, target = pa.record_batch({"x": values}), pa.schema({"x": kind})
    check_fits(batch.schema, target, "t")
    result = fit(batch, target, "t")
    result.validate(full=True)
    return result["x"].to_pylist()


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (pa.array([2.0, None]), pa.int8()),
        (pa.array([5, -5]), pa.decimal128(3, 2)),
        (pa.array([Decimal("2.00")]), pa.int64()),
        (pa.array([0.5, math.inf]), pa.float32()),
        (pa.array(["a", None]).dictionary_encode(), pa.large_string()),
        (pa.nulls(2), pa.list_(pa.int8())),
        (pa.array([[2**40], [1], None, []])[1:], pa.large_list(pa.int8())),
        (pa.array([[("a", 999)], None, [("b", 2)]], MAP)[1:], pa.map_(pa.string(), pa.int8())),
        (pa.array([{"a": 2**40}, {"a": 1}, None])[1:], REQUIRED),
    ],
)
def test_values_that_fit_are_kept(values, kind):
    assert fitted(values, kind) == values.to_pylist()


def test_nan_is_kept():
    assert math.isnan(fitted([math.nan], pa.float32())[0])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([300], pa.int8()),
        ([math.nan], pa.int64()),
        ([1e300], pa.float32()),
        ([2**53 + 1], pa.float64()),
        ([0.125], pa.decimal128(9, 2)),
        ([Decimal("0.125")], pa.decimal128(9, 2)),
        ([NOON], pa.date32()),
        ([NOON], pa.timestamp("ms")),
        ([b"\xff"], pa.string()),
        ([[0.1]], pa.list_(pa.float32())),
        (pa.array([{"a": None}], pa.struct({"a": pa.int32()})), REQUIRED),
    ],
)
def test_a_value_that_would_change_fails(values, kind):
    with pytest.raises(DataError, match="t, column 'x'"):
        fitted(values, kind)
