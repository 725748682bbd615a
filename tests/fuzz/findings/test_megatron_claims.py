import io

import numpy as np
import pytest

from recordmill import DataError
from recordmill.io_connectors import MegatronSource
from recordmill.io_connectors.formats.megatron.index import write_index
from tests.fuzz.inputs import stored
from tests.support.helpers import read_table


def test_document_numbers_whose_differences_overflow(tmp_path):
    index = io.BytesIO()
    write_index(index, "uint8", [np.ones(3, np.int32)])
    numbers = np.array([0, 3 << 61, -3 << 61, 3], "<i8").tobytes()
    stored(tmp_path, "in.idx", index.getvalue()[: -len(numbers)] + numbers)
    with pytest.raises(DataError, match="does not fit"):
        read_table(MegatronSource(path=stored(tmp_path, "in.bin", b"abc")))
