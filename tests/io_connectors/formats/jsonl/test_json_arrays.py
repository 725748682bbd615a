"""`read_json`, with Python's `json` and pandas as its judges."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pytest

import recordmill
from recordmill import DataError
from recordmill.io_connectors import JsonlSource, JsonSource
from recordmill.io_connectors.codecs.json_values import encoding
from tests.support.contract import SourceContract
from tests.support.helpers import Recorder, read_table

ROWS = [{"id": n, "text": 'a ], "b" {' * n, "tags": ["é"] * (n % 3)} for n in range(12)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.json"


class TestJson(SourceContract):
    @pytest.fixture
    def stored(self, path):
        path.write_text(json.dumps(ROWS, indent=1))
        return pa.Table.from_pylist(ROWS)

    @pytest.fixture
    def make_source(self, path):
        return lambda **options: JsonSource(path=path, **options)

    def split_options(self):
        return [{"split_bytes": 1}, {}]


@pytest.mark.slow
@pytest.mark.parametrize("source", [JsonSource, JsonlSource])
@pytest.mark.parametrize("indent", [None, 0, 2, "\t"])
def test_blocks_may_end_anywhere(path, resize, source, indent):
    text = json.dumps(ROWS, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
    path.write_bytes(b"\xef\xbb\xbf" + text.encode())
    resize(json_lookahead=16, json_head=12)
    for size in range(16, 60):
        resize(text_block=size)
        assert read_table(source(path=path, split_bytes=50)).to_pylist() == ROWS


def test_a_compressed_file_of_pandas(tmp_path):
    pd.DataFrame(ROWS).to_json(tmp_path / "in.json.gz", orient="records")
    wanted = json.loads(gzip.decompress((tmp_path / "in.json.gz").read_bytes()))
    assert recordmill.open_dataset(tmp_path / "in.json.gz").to_arrow().to_pylist() == wanted


def test_an_array_inside_an_object(path):
    path.write_text(json.dumps({"note": "[", "result": {"other": [[1]], "items": ROWS}, "n": 12}))
    assert read_table(JsonSource(path=path, at="result.items")).to_pylist() == ROWS
    with pytest.raises(recordmill.DataError, match=r"Set `at`.*result\.items"):
        read_table(JsonSource(path=path))


def test_every_cut_fails(path):
    text = json.dumps({"data": ROWS[:3], "n": 3})
    for size in range(1, len(text)):
        path.write_text(text[:size])
        with pytest.raises(recordmill.DataError):
            read_table(JsonSource(path=path, at="data"))


def test_a_bad_item_is_named_or_rejected(path):
    path.write_text('[{"a": 1},\n 7, {"a": 2}]')
    with pytest.raises(recordmill.DataError, match=r"line 2.*not an object"):
        read_table(JsonSource(path=path))
    context = Recorder()
    assert read_table(JsonSource(path=path, max_bad_rows=1), context)["a"].to_pylist() == [1, 2]
    assert len(context.rejects) == 1


def test_an_item_past_the_limit_is_refused(path):
    path.write_text(json.dumps([{"a": "x" * 5000}]))
    with pytest.raises(recordmill.DataError, match="max_line_bytes"):
        read_table(JsonSource(path=path, max_line_bytes=1000))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('```json\n[{"a": 1}]\n```', "Markdown fence"),
        ('// export\n{"a": 1}', "a comment"),
        ('{"a": 1,}', "last comma"),
        ('[{"a": 1},\n]', "comma comes before the closing bracket"),
    ],
)
def test_slips_of_typed_json_are_named(path, text, cause):
    path.write_text(text)
    with pytest.raises(recordmill.DataError, match=cause):
        recordmill.open_dataset(path)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_a_table_in_one_object_is_refused(path, orient):
    pd.DataFrame(ROWS).to_json(path, orient=orient)
    with pytest.raises(DataError, match="set `at`" if orient == "table" else 'orient="records"'):
        recordmill.open_dataset(path)


def test_one_object_is_a_row_once_its_list_is_declared_and_however_large(path):
    path.write_text(json.dumps({"data": [{"text": "x" * 1000}] * 1100}))
    with pytest.raises(DataError, match="set `at`.*declare 'data' in `schema`"):
        recordmill.open_dataset(path)
    assert len(recordmill.open_dataset(path, schema={"data": "json"})) == 1


@pytest.mark.parametrize("half", ["\ud83d", "\ude00", "\ud83d\ud83d\ude00", "\\\ud83d"])
@pytest.mark.parametrize("as_array", [False, True])
def test_half_an_emoji_is_one_bad_row(path, half, as_array):
    rows = [{"t": "\U0001f600"}, {"t": f"cut {half}"}, {"t": "\\ud83d"}, {half: 1}, {"t": "last"}]
    texts = list(map(json.dumps, rows))
    path.write_text("[" + ",\n".join(texts) + "]" if as_array else "\n".join(texts))
    with pytest.raises(DataError, match="line 2.*half of a surrogate pair"):
        JsonlSource(path=path).plan()
    source, context = JsonlSource(path=path, max_bad_rows=2), Recorder()
    assert read_table(source, context).to_pylist() == rows[::2]
    assert [error.line for error in context.rejects] == [2, 4]


def test_an_array_of_one_record_is_no_table_in_one(path):
    path.write_text(json.dumps([{"messages": [{"role": "user"}]}]))
    assert not JsonSource(path=path).plan().warnings


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_long_lines_are_read_and_written_in_parts(path, resize, end):
    resize(text_block=100, json_items_at_once=70)
    rows = [{"v": [*range(size), 0.5, None]} for size in (3000, 1, 1000, 2000)]
    texts = [json.dumps(row, separators=",:") for row in rows]
    path.write_text(end.join(texts))
    source = JsonlSource(path=path)
    batch = read_table(source).combine_chunks().to_batches()[0]
    assert batch.to_pylist() == rows
    assert [encoding.json_lines(batch[n : n + 1])[0].as_py().decode() for n in range(4)] == [
        f"{text}\n" for text in texts
    ]
