import math

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recordmill.engine.compute.int64_keys import from_int64_keys, sorted_order, to_int64_keys

WORD = (
    st.integers(-3, 3)
    | st.sampled_from([-(2**63), 2**63 - 1, 2**40])
    | st.integers(-(2**63), 2**63 - 1)
)


@given(st.lists(st.tuples(WORD, WORD, st.integers(0, 2))))
def test_the_order_is_a_stable_sort(rows):
    columns = list(np.array(rows, np.int64).reshape(-1, 3).T)
    assert sorted_order(columns).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@given(
    st.lists(st.floats()).map(lambda values: pa.array(values, pa.float64()))
    | st.lists(st.integers(0, 2**64 - 1)).map(lambda values: pa.array(values, pa.uint64()))
    | st.lists(st.dates()).map(lambda values: pa.array(values, pa.date32()))
)
def test_words_compare_as_their_values_do_and_turn_back(column):
    def ranked(values):
        return [(1, 0) if isinstance(v, float) and math.isnan(v) else (0, v) for v in values]

    values, words = ranked(column.to_pylist()), to_int64_keys(column)
    assert np.argsort(words, kind="stable").tolist() == sorted(
        range(len(values)), key=values.__getitem__
    )
    assert ranked(from_int64_keys(words, column.type).to_pylist()) == values
