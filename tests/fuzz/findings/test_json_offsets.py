import numpy as np
import pytest

from recordmill.io_connectors.codecs.json_values._spans import quoted


@pytest.mark.parametrize("starts", [[], [-1, 3], [0, 4], [0, 2, 1, 3], [0, 3 << 61, -3 << 61, 3]])
def test_texts_outside_the_data_are_not_quoted(starts):
    with pytest.raises(ValueError, match="outside the data"):
        quoted(np.frombuffer(b"abc", np.uint8), np.array(starts, np.int64))
