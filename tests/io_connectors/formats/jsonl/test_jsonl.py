import datetime as dt
import decimal
import json
import math

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordmill.contracts import Context
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.json_values._spans import Value, scan_lines
from recordmill.io_connectors.formats.jsonl.sink import JsonlSink
from recordmill.io_connectors.formats.jsonl.source import JsonlSource
from recordmill.schema import JSON, TIMESTAMP
from tests.support.contract import ConnectorContract
from tests.support.helpers import Recorder, read_table, write_table


class TestContract(ConnectorContract):
    @pytest.fixture
    def make_sink(self, tmp_path):
        return lambda **options: JsonlSink(path=tmp_path / "out", **options)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: JsonlSource(path=tmp_path / "out", **options)

    def split_options(self):
        return [{"split_bytes": size} for size in (1, 7, 40, 1000)]


@pytest.fixture
def source_of(tmp_path):
    def source_of(content, **options):
        path = tmp_path / "data.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return JsonlSource(path=path, **options)

    return source_of


@pytest.mark.slow
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_saved_forms_at_every_split_size(source_of, line_end):
    content = line_end.join(['\ufeff{"a":1}', "", " \t", ' { "b" : "é" , "a" : 2 } ', '{"a":3}'])
    for size in range(1, len(content) + 1):
        table = read_table(source_of(content, split_bytes=size))
        assert table.to_pydict() == {"a": [1, 2, 3], "b": [None, "é", None]}


@pytest.mark.parametrize(
    ("usual", "late", "kind", "last"),
    [
        ("1", "2.5", pa.float64(), 2.5),
        ("1", str(2**63 - 1), pa.int64(), 2**63 - 1),
        ("1", str(2**70), pa.string(), str(2**70)),
        ("0.5", str(2**53 + 1), pa.string(), str(2**53 + 1)),
        ("0.5", "-Infinity", pa.float64(), -math.inf),
        ("null", '"2024-01-31"', pa.string(), "2024-01-31"),
        ("1", '"n/a"', pa.int64(), None),
        ("1", "true", pa.string(), "true"),
        ("[]", "[true, null]", pa.list_(pa.bool_()), [True, None]),
        ("{}", '{"x": [1]}', pa.struct([("x", pa.list_(pa.int64()))]), {"x": [1]}),
        ("[1]", '{"x": 1}', JSON, '{"x":1}'),
    ],
)
def test_a_late_value_widens_the_type(source_of, resize, usual, late, kind, last):
    resize(type_sample=10)
    content = f'{{"v": {usual}}}\n' * 30 + f'{{"v": {late}}}\n'
    values = read_table(source_of(content, split_bytes=100))["v"]
    assert (values.type, values[-1].as_py()) == (kind, last)


def test_a_key_after_the_sample_is_kept(source_of):
    rows = source_of('{"a": "%s"}\n' % ("x" * 1000) * 2500 + '{"late": 1}\n')
    assert rows.plan().schema.names == ["a"]
    assert read_table(rows)["late"].to_pylist() == [None] * 2500 + [1]


def test_blank_input_has_no_rows(source_of, resize):
    resize(type_sample=1)
    assert read_table(source_of("\n \n\n", split_bytes=2)).shape == (0, 0)


def test_mixed_values_are_reported(source_of):
    (warning,) = source_of('{"a": {"b": 1}}\n\n{"a": {"b": "many"}}\n').plan().warnings
    assert "line 3: a string makes column 'a.b' text" in warning


@pytest.mark.parametrize("split_bytes", [9, 1000])
def test_rejects_have_true_line_numbers(source_of, split_bytes):
    lines = [b'{"a":1}', b"", b'{"a":', b"7", b'{"a":"x"}', b'{"a":2,"a":3}', b'{"a":"\xff"}']
    content, context = b"\n".join([*lines, b'{"a":"4"}']), Recorder()
    rows = source_of(content, schema={"a": "int8"}, max_bad_rows=9, split_bytes=split_bytes)
    assert read_table(rows, context)["a"].to_pylist() == [1, 4]
    assert [error.line for error in context.rejects] == [3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('{"a": 1}\n[{"a": 1}]', {}, "line 2: .*JSON array"),
        ('{\n "a": 1\n}', {}, "line 1: .*spans lines"),
        ('{"a": 1}\n{"a": 1,}', {}, "line 2: .*not valid JSON"),
        ('{"a": "\\ud800"}', {}, "line 1: .*surrogate"),
        ('{"a": 1e999}', {}, "line 1, column 'a'"),
        ('{"a": ' + "[" * 100_000, {}, "line 1: .*max_depth"),
        ('{"a": "' + "x" * 100 + '"}', {"max_line_bytes": 50}, "line 1: .*max_line_bytes"),
        ('{"a": 1}'.encode("utf-16"), {}, "line 1: .*`encoding`"),
        ('{"a": {"b": 1}}', {"schema": {"a": "struct<c: int8>"}}, "column 'a.b': .*no such field"),
        ("oops\n{}", {"max_bad_rows": 5}, "line 1: no line holds"),
    ],
    ids=range(10),
)
def test_faults_are_named(source_of, content, options, message):
    with pytest.raises(DataError, match=message):
        read_table(source_of(content, **options))


@given(st.text('{}[]":,\\u01e.-trn ', max_size=12), st.sampled_from(['{"a":%s}', "%s"]))
def test_the_grammar_agrees_with_python(text, frame):
    try:
        json.loads(frame % text)
        valid = True
    except ValueError:
        valid = False
    spans = scan_lines((frame % text).encode(), 99, True, 99, 32)[2]
    assert valid == bool(len(spans) and spans[0, 2] < Value.INVALID)


@pytest.mark.slow
@given(st.lists(st.tuples(st.text(), st.floats(allow_nan=False)), min_size=1), st.booleans())
def test_text_and_floats_agree_with_python(source_of, pairs, escaped):
    rows = [{'k"é': text, "nested": [{"x": number}]} for text, number in pairs]
    table = read_table(source_of("\n".join(json.dumps(r, ensure_ascii=escaped) for r in rows)))
    assert table.to_pylist() == rows
    lines = JsonlSink(path="unused").encode(table.to_batches()[0], Context()).to_pylist()
    assert [json.loads(line)['k"é'] for line in lines] == [text for text, _ in pairs]


@pytest.fixture
def every_type():
    point = pa.struct([("x", pa.float32()), ("tags", pa.list_(pa.string()))])
    return pa.table(
        {
            "id": pa.array([None, 2**64 - 1], pa.uint64()),
            "raw": [None, b"\xff\xfe"],
            "day": [None, dt.date(2024, 1, 31)],
            "at": pa.array([None, 1_500_000], TIMESTAMP),
            "price": [None, decimal.Decimal("1.50")],
            "pair": pa.array([None, [1.0, math.inf]], pa.list_(pa.float64(), 2)),
            "point": pa.array([None, {"x": 0.1, "tags": ["a\n", None]}], point),
        }
    )


def test_written_text(every_type):
    batch = every_type.append_column("nan", [[0.0, math.nan]]).to_batches()[0][1:]
    assert JsonlSink(path="unused").encode(batch, Context()).to_pylist() == [
        b'{"id":18446744073709551615,"raw":"//4=","day":"2024-01-31",'
        b'"at":"1970-01-01T00:00:01.500000Z","price":1.50,"pair":[1.0,"Infinity"],'
        b'"point":{"x":0.1,"tags":["a\\n",null]},"nan":"NaN"}\n'
    ]


def test_every_type_reads_back_through_the_manifest(tmp_path, every_type):
    write_table(JsonlSink(path=tmp_path, compression="gzip"), every_type)
    assert read_table(JsonlSource(path=tmp_path)).equals(every_type)


def test_a_type_that_would_not_read_back_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="column 'wait'"):
        JsonlSink(path=tmp_path).check(pa.schema([("wait", pa.month_day_nano_interval())]))
