import pickle

import pyarrow as pa
import pytest

from recordmill import ConfigError, DataError
from recordmill.schema import describe_schema, parse_schema, parse_type, type_name


@pytest.mark.parametrize(
    "name", ["uint8", "bytes", "timestamp", "decimal(9,2)", "list<list<string>>", "float32[3][2]"]
)
def test_type_names_round_trip(name):
    assert type_name(parse_type(name)) == name


@pytest.mark.parametrize(
    "name", ["int", "int8[0]", "decimal(2,3)", "list<" * 500 + "int8" + ">" * 500]
)
def test_bad_types(name):
    with pytest.raises(ValueError):
        parse_type(name)


def test_ranges_and_easytransfer_strings():
    assert parse_schema({"c08..c10": "bool"}) == pa.schema(
        {f"c{n:02}": pa.bool_() for n in (8, 9, 10)}
    )
    schema = parse_schema("ids:int:128, text:str:1,v:base64:1")
    assert describe_schema(schema) == {"ids": "int64[128]", "text": "string", "v": "float32[1]"}


@pytest.mark.parametrize(
    "error",
    [DataError("bad", file="f", line=3, column="c"), ConfigError("bad", key="k", file="f", line=3)],
)
def test_errors_keep_their_facts_across_workers(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.line) == (type(error), str(error), 3)
