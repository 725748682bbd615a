import csv
import gzip
import hashlib
import io
import json
import math

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill.contracts import Context
from recordmill.errors import DataError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.io_connectors.formats.csv import records
from recordmill.io_connectors.formats.csv._columns import cut
from recordmill.io_connectors.formats.csv.layout import Layout
from recordmill.io_connectors.formats.csv.sink import CsvSink
from recordmill.io_connectors.formats.csv.source import CsvSource
from recordmill.io_connectors.in_process import read_all, settle
from tests.support.contract import ConnectorContract
from tests.support.helpers import Recorder, read_table


class TestContract(ConnectorContract):
    @pytest.fixture
    def make_sink(self, tmp_path):
        return lambda **options: CsvSink(path=tmp_path / "out", **options)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: CsvSource(path=tmp_path / "out", **options)


def sample_cases(expected):
    found = {name: facts for name, facts in expected.items() if name.startswith("csv/")}
    assert len(found) > 15
    return found.items()


def test_samples_give_their_known_facts(samples, expected):
    for name, facts in sample_cases(expected):
        how = facts["read_with"]
        options = {"null_values": how["nulls"]} | (
            {"quoting": False} if how["quoting"] == "none" else {}
        )
        table = read_table(CsvSource(path=samples / name, **options))
        assert (table.num_rows, table.column_names) == (facts["rows"], facts["header"]), name
        for column, known in facts["columns"].items():
            values = table[column]
            assert values.null_count == known["nulls"], (name, column)
            if known["kind"] == "string":
                assert pc.sum(pc.utf8_length(values.cast(pa.string()))).as_py() == known["chars"]
            elif known["kind"] != "empty" and values.type != pa.string():
                assert values.type == {"int": pa.int64(), "float": pa.float64()}[known["kind"]]
                assert math.isclose(sum(values.drop_null().to_pylist()), known["sum"])
            elif known["kind"] == "int":
                digits = values.drop_null().to_pylist()
                assert any(text[0] == "0" or int(text) >= 2**63 for text in digits), column
                assert sum(map(int, digits)) == known["sum"]


def test_samples_keep_every_cell_as_text(samples, expected):
    for name, facts in sample_cases(expected):
        source = CsvSource(
            path=samples / name,
            schema=dict.fromkeys(facts["header"], "string"),
            quoting=facts["read_with"]["quoting"] != "none",
            split_bytes=facts["size"] // 5,
        )
        rows = [[cell or "" for cell in row.values()] for row in read_table(source).to_pylist()]
        cells = json.dumps(rows, separators=(",", ":"), ensure_ascii=False)
        assert hashlib.sha256(cells.encode()).hexdigest() == facts["cells_sha256"], name


_CELLS = st.text('a1,"\n\r é', max_size=6).map(lambda text: "x" * (not text.strip(", ")) + text)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    rows=st.lists(st.tuples(_CELLS, _CELLS), min_size=1, max_size=5),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quote_all=st.booleans(),
)
def test_any_split_size_gives_the_same_rows(tmp_path, rows, line_end, quote_all):
    def quoted(cell):
        return (
            '"' + cell.replace('"', '""') + '"' if quote_all or set(cell) & set(',"\r\n') else cell
        )

    content = line_end.join(["a,b", *(",".join(map(quoted, row)) for row in rows)]).encode()
    path = tmp_path / "data.csv"
    path.write_bytes(content)
    assert list(map(tuple, csv.reader(io.StringIO(content.decode(), newline=""))))[1:] == rows
    # Splits of one byte put a boundary at every place.
    for size in {1, 2, 3, 5, 8, len(content) // 2, len(content)}:
        source = CsvSource(path=path, schema={"a": "string", "b": "string"}, split_bytes=size)
        assert [tuple(row.values()) for row in read_table(source).to_pylist()] == rows


def test_a_split_inside_quotes_blames_the_guess_and_not_the_data(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text('a,b\n1,"' + "2,x\nthree,x\n" * 2000 + '"\n4,y\n')
    source = CsvSource(path=path, schema={"a": "int64"}, split_bytes=3000, max_bad_rows=99)
    plan, context, failures = source.plan(), Recorder(), 0
    for split in plan.splits:
        try:
            list(source.read(split, plan.schema, context))
        except WrongGuessError:
            failures += 1
    assert failures
    assert not context.rejects
    assert read_table(source)["a"].to_pylist() == [1, 4]


def test_ordinary_quoted_line_breaks_need_no_second_pass(tmp_path):
    path = tmp_path / "data.csv"
    rows = "".join(f'{row},"one, two\nthree ""4""\nfive",x\n' for row in range(3000))
    path.write_text("a,b,c\n" + rows)
    source = CsvSource(path=path, split_bytes=7001)
    assert sum(map(len, read_all(source, source.plan()))) == 3000


@pytest.mark.parametrize("split_bytes", [7, 40, 1000])
def test_rejects_have_true_line_numbers(tmp_path, split_bytes):
    path = tmp_path / "data.csv"
    lines = [b"a,b", b'1,"two', b'lines"', b"", b"2", b"x,y", b'3,"open', b"4,ok", b"5,\xff"]
    path.write_bytes(b"\r\n".join([*lines, b"6,b,c", b"7,end"]))
    options = {"schema": {"a": "int64"}, "split_bytes": split_bytes}
    context = Recorder()
    table = read_table(CsvSource(path=path, max_bad_rows=9, **options), context)
    assert table["a"].to_pylist() == [1, 4, 7]
    assert [error.line for error in context.rejects] == [5, 6, 7, 9, 10]
    with pytest.raises(DataError, match="line 5"):
        read_table(CsvSource(path=path, **options))


@pytest.mark.slow
def test_rows_longer_than_a_block(tmp_path, resize):
    resize(text_block=5000)
    long = 'word "x"\r\n' * 9000
    path = tmp_path / "data.csv"
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([("id", "text"), *((row, long) for row in range(3))])
    for size in (150_000, 10**7):
        table = read_table(CsvSource(path=path, split_bytes=size))
        assert table.to_pydict() == {"id": [0, 1, 2], "text": [long] * 3}


@pytest.mark.parametrize("option", ["max_line_bytes", "max_cell_bytes"])
def test_size_limits(tmp_path, option):
    path = tmp_path / "data.csv"
    path.write_text("a,b\n1,x\n2," + "y" * 200_000 + "\n")
    with pytest.raises(DataError, match=f"line 3: .*{option}"):
        read_table(CsvSource(path=path, **{option: 1000}))
    assert len(read_table(CsvSource(path=path, **{option: 200_002}))) == 2


def test_lone_quote_in_tsv_never_merges_rows(tmp_path):
    path = tmp_path / "data.tsv"
    for closer in ("", '"'):
        path.write_text(f'id\ttext\n1\ta\n2\t"b\n3\tc{closer}\n4\td\n5\te\n6\tf\n')
        with pytest.raises(DataError, match=r"line 3: .*quoting: false"):
            read_table(CsvSource(path=path))
        assert read_table(CsvSource(path=path, quoting=False))["text"].to_pylist()[1] == '"b'


def test_cut_gzip_is_an_error(tmp_path):
    packed = gzip.compress(("a,b\n" + "".join(f"{n},{n * n}\n" for n in range(9000))).encode())
    path = tmp_path / "data"
    path.write_bytes(packed)
    source = CsvSource(path=path, split_bytes=100)
    assert (len(source.plan().splits), len(read_table(source))) == (1, 9000)
    path.write_bytes(packed[: len(packed) // 2])
    with pytest.raises(DataError, match="cut short"):
        read_table(source)


def test_a_stream_longer_than_its_listed_size_is_read_whole(tmp_path, monkeypatch):
    path = tmp_path / "data.csv"
    path.write_text("a\n1\n")
    content = ("a\n" + "12345\n" * 50_000).encode()
    monkeypatch.setattr(storage, "open_read", lambda _: io.BytesIO(content))
    assert len(read_table(CsvSource(path=path))) == 50_000


def test_files_line_up_by_name(tmp_path):
    (tmp_path / "1.csv").write_text("id,Name\n1,a\n")
    (tmp_path / "2.csv").write_text("NAME;ID\nb;2.5\n")
    (tmp_path / "3.csv").write_text("")
    (tmp_path / "4.csv").write_text("id,Name\n3,c,\n")
    table = read_table(CsvSource(path=tmp_path, schema={"name": "string"}))
    assert table.to_pydict() == {"id": [1.0, 2.5, 3.0], "name": ["a", "b", "c"]}
    (tmp_path / "5.csv").write_text("id,other\n4,d\n")
    with pytest.raises(DataError, match=r"5\.csv, line 1: .*no column 'Name'"):
        read_table(CsvSource(path=tmp_path))


def test_only_wanted_columns_are_converted(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("a,b\n1,x\n")
    source = CsvSource(path=path, schema={"b": "int64"})
    plan = settle(source)
    (batch,) = source.read(plan.splits[0], pa.schema([plan.schema.field("a")]), Context())
    assert batch.to_pydict() == {"a": [1]}


@given(st.lists(st.lists(st.text("a1é ", max_size=40), min_size=3, max_size=3), min_size=1))
def test_the_unquoted_path_agrees_with_arrows_parser(rows):
    text = pa.py_buffer("".join(";".join(row) + "\n" for row in rows * 30).encode())
    layout = Layout(names=tuple("abc"), delimiter=";", quoting=True, has_header=True, preamble=b"")
    columns = cut(text, ord(";"), True, len(rows) * 30, 3, (2, 0))
    for column in columns:
        column.validate(full=True)
    assert columns == records.parse_cells(text, layout, (2, 0))


QUOTED_CELLS = st.text('a";\n', max_size=40).map(lambda text: '"' + text.replace('"', '""') + '"')


@given(
    st.lists(
        st.tuples(*[QUOTED_CELLS | st.from_regex(r'(a[a"]*)?', fullmatch=True)] * 3), min_size=1
    )
)
def test_the_quoted_path_agrees_with_arrows_parser(rows):
    text = pa.py_buffer("".join(";".join(row) + "\n" for row in rows * 30).encode())
    layout = Layout(names=tuple("abc"), delimiter=";", quoting=True, has_header=True, preamble=b"")
    columns = cut(text, ord(";"), True, len(rows) * 30, 3, (2, 0))
    for column in columns:
        column.validate(full=True)
    assert columns == records.parse_cells(text, layout, (2, 0))
