import pytest

import recordmill
from tests.loaders.formats import numbers, written


@pytest.mark.parametrize("format", ["tfrecord", "array_record"])
@pytest.mark.parametrize("resumes_at", [32, 48])
def test_an_index_with_an_entry_more_or_fewer_gives_no_other_row(tmp_path, format, resumes_at):
    written(tmp_path / "out", 60, format, shards=1)
    assert numbers(recordmill.open_dataset(tmp_path / "out").take([20])) == [20]
    (index,) = (tmp_path / "out/_index").iterdir()
    index.write_bytes(index.read_bytes()[:40] + index.read_bytes()[resumes_at:])
    with pytest.raises(recordmill.DataError, match="index"):
        recordmill.open_dataset(tmp_path / "out").take([20])
