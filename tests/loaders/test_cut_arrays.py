"""The masked arrays that are cut from a block are not made by NumPy's constructor."""

import pickle

import numpy as np
import pyarrow as pa

from recordmill.loaders.arrays import in_batches


def test_they_act_as_any_other_and_share_nothing():
    block = pa.record_batch({"x": [1, None, 3, 4]})
    first, second = (batch["x"] for batch in in_batches(block, 2, "numpy"))
    assert type(first) is np.ma.MaskedArray and type(first.data) is np.ndarray
    assert repr(pickle.loads(pickle.dumps(first))) == repr(np.ma.MaskedArray([1, 0], [0, 1]))
    assert (first + second).tolist() == [4, None]
    first.fill_value, first[0] = 7, np.ma.masked
    assert first.filled().tolist() == [7, 7]
    assert second.tolist() == [3, 4] and second.fill_value != 7
