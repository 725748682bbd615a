import json

import fastavro
import pytest

from recordmill import DataError
from recordmill.io_connectors import AvroSource
from tests.fuzz.inputs import stored, varint
from tests.support.helpers import read_table


def read(folder, kind, row):
    def sized(content):
        return varint(2 * len(content)) + content

    schema = json.dumps({"type": "record", "name": "r", "fields": [{"name": "a", "type": kind}]})
    header = b"Obj\1\2" + sized(b"avro.schema") + sized(schema.encode()) + b"\0" + bytes(16)
    path = stored(folder, "in.avro", header + b"\2" + sized(row) + bytes(16))
    return read_table(AvroSource(path=path))["a"].to_pylist()


@pytest.mark.parametrize(
    ("items", "value"),
    [
        ("null", None),
        ({"type": "fixed", "name": "f", "size": 0}, b""),
        ({"type": "record", "name": "n", "fields": [{"name": "x", "type": "null"}]}, {"x": None}),
    ],
)
def test_items_that_take_no_bytes_cannot_be_claimed_without_end(tmp_path, items, value, resize):
    resize(most_empty_items=100)
    kind = {"type": "array", "items": items}
    try:
        fastavro.parse_schema(kind)
    except fastavro.schema.SchemaParseException:
        # Its newer releases know no `fixed` of no bytes.
        with pytest.raises(DataError, match="its schema is not valid"):
            read(tmp_path, kind, varint(2 * 101) + b"\0")
        return
    for _ in range(2):
        assert read(tmp_path, kind, varint(2 * 100) + b"\0") == [[value] * 100]
    with pytest.raises(DataError, match="items that hold nothing"):
        read(tmp_path, kind, varint(2 * 101) + b"\0")


@pytest.mark.parametrize(
    "kind",
    [
        {"type": "enum", "name": "e", "symbols": [1.5]},
        {"type": "enum", "name": "e", "symbols": None},
        {"type": "fixed", "name": "f", "size": []},
        {"type": "fixed", "name": "f", "size": -1},
        {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2**40},
        {"type": "bytes", "logicalType": "decimal", "precision": 1.5},
        {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 3},
        {"type": "fixed", "name": "f", "size": 1, "logicalType": "decimal", "precision": 30},
        {"type": "enum", "name": "e", "symbols": ["a", "a"]},
    ],
)
def test_a_schema_that_is_not_valid(tmp_path, kind):
    with pytest.raises(DataError, match="schema is not valid"):
        read(tmp_path, kind, b"\0")
