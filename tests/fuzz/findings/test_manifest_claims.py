import json

import pytest

import recordmill
from recordmill import DataError
from recordmill.io_connectors.datasets.manifest import MANIFEST
from tests.loaders.formats import written


@pytest.mark.parametrize(
    ("format", "part", "changes"),
    [
        ("tfrecord", "schema", {"input_ids": "r"}),
        ("megatron", "schema", {"input_ids": ""}),
        ("megatron", "schema", {"input_ids": "int64"}),
        ("megatron", "schema", None),
        ("webdataset", "schema", None),
        ("webdataset", "options", None),
        ("webdataset", "options", {"members": 1.5}),
        ("webdataset", "options", {"members": {"input_ids": None}}),
        ("csv", "options", {"delimiter": {}}),
        ("csv", "options", {"quoting": []}),
        ("csv", "options", {"base64": None}),
    ],
)
def test_columns_or_options_that_the_format_never_writes(tmp_path, format, part, changes):
    written(tmp_path / "out", 2, format)
    path = tmp_path / "out" / MANIFEST
    described = json.loads(path.read_text())
    path.write_text(json.dumps(described | {part: described[part] | changes if changes else {}}))
    with pytest.raises(DataError, match="manifest, or it is damaged"):
        recordmill.open_dataset(path.parent).to_arrow()
