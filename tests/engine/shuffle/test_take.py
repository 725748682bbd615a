"""Our `take` gives what Arrow's does."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordmill.engine.shuffle._take import take

VALUES = {
    pa.string(): st.text(max_size=20),
    pa.int32(): st.integers(-9, 9),
    pa.float64(): st.floats(allow_nan=False),
    pa.timestamp("us"): st.integers(0, 2**40),
    pa.list_(pa.int64()): st.lists(st.integers(-9, 9), max_size=5),
    pa.list_(pa.float32()): st.lists(st.integers(-9, 9), max_size=9),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", VALUES, ids=str)
@given(data=st.data())
def test_the_same_values(kind, data):
    array = pa.array(data.draw(st.lists(VALUES[kind] | st.none(), min_size=1)), kind)
    picked = np.array(data.draw(st.lists(st.integers(0, len(array) - 1), min_size=1)))
    taken = take(array, picked)
    if pa.types.is_list(kind) and not len(array.values):
        assert taken is None
        return
    taken.validate(full=True)
    assert taken.equals(array.take(picked))


@pytest.mark.parametrize("row", [-1, 2])
def test_a_row_outside_is_refused(row):
    with pytest.raises(IndexError):
        take(pa.array([1, 2]), np.array([row]))
