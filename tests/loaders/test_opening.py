"""What opening a dataset costs."""

import pytest

import recordmill
from recordmill.io_connectors.datasets import inputs
from tests.loaders.formats import FORMATS, numbers, written


@pytest.mark.parametrize("format", FORMATS)
def test_the_shards_are_listed_once(tmp_path, format, monkeypatch):
    written(tmp_path / "out", 20, format, shards=2)
    listings, listed = [], inputs._shards
    monkeypatch.setattr(inputs, "_shards", lambda *own: listings.append(own) or listed(*own))
    data = recordmill.open_dataset(tmp_path / "out")
    assert (len(data), len(listings)) == (20, 1)
    assert numbers(data.take([19, 0])) == [19, 0]
