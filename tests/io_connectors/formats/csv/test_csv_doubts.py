"""Files that could be misread without a word: they are read rightly, or stop the run."""

import csv
import gzip
import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from recordmill.io_connectors import CsvSink, CsvSource
from tests.support.helpers import Recorder, read_table, write_table


@pytest.fixture(params=[None, 7], ids=["whole", "split"])
def read(tmp_path, request):
    def read(content, context=None, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        source = CsvSource(path=path, split_bytes=request.param, **options)
        return read_table(source, context).to_pydict()

    return read


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\n\n"])
@pytest.mark.parametrize(
    "rows",
    [
        ["text,label", '"I loved it,1', "fine,1", 'awful he said",0', "ok,1"],
        ["text,label", '"I loved it,pos', "fine,pos", 'awful he said",neg', "ok,pos"],
        ["id;text;day", '1;"a;2024-01-31', "2;b, c;2024-01-31", '3;5";2024-01-31', "4;d;"],
        ["id,text", '1,"so', "2,fine", '3,he said"', "4,ok"],
    ],
)
def test_stray_quotes_do_not_join_rows(read, rows, line_end):
    content = line_end.join([*rows, ""])
    with pytest.raises(DataError, match="line [23]: a quote joins.*`quoting: false`"):
        read(content, max_bad_rows=9)
    assert {len(cells) for cells in read(content, quoting=False).values()} == {4}
    assert {len(cells) for cells in read(content, quoting=True).values()} == {2}


@pytest.mark.parametrize(
    "rows",
    [
        [["text", "label"], ["Hello, world\nbye", "pos"], ["b", "neg"]],
        [["text", "n"], ["f(a,b)\nreturn", 1], ["b", 2]],
        [["n", "text"], [1, "Dear Ann\nwell, no"], [2, "b"]],
        [["prompt", "reply"], ["a, b", "c"], ["1,000 cats\nbye", "d"]],
        [["prompt", "reply"], ['say "a",b\nc', "d"], ["e", "f"]],
    ],
)
def test_text_of_several_lines_is_no_such_case(read, rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    assert read(text.getvalue()) == {name: cells for name, *cells in zip(*rows, strict=True)}


SALES = "shop,sales\na,10\nb,20\nc,30\n"


@pytest.mark.parametrize(
    "footer",
    [
        "Total,60\n",
        "TOTAL:,60",
        '"Grand Total","60"\r\n\r\n,\r\n',
        "Summe,60.00\n",
        "Total sales,60\n",
        "\nTotal,60\nSource: the tills,\n",
    ],
)
def test_totals_that_add_up_are_left_out(tmp_path, footer):
    for content in ((SALES + footer).encode(), gzip.compress((SALES + footer).encode())):
        (path := tmp_path / "a.csv").write_bytes(content)
        table = read_table(CsvSource(path=path), heard := Recorder())
        assert table.to_pydict() == {"shop": ["a", "b", "c"], "sales": [10, 20, 30]}
        assert "totals" in heard.warnings[-1]


def test_totals_do_not_change_a_type(read):
    content = "id;price;mean;note\n1;1,25;2;x\n2;1.000,50;4;y\nTotal;1.001,75;3;\n"
    assert read(content) == {
        "id": [1, 2],
        "price": [1.25, 1000.5],
        "mean": [2, 4],
        "note": ["x", "y"],
    }


@pytest.mark.slow
def test_each_of_many_small_files_loses_its_totals(job, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(5):
        (tmp_path / f"in/{number}.csv").write_text(SALES + "Total,60\n")
    table = job.table({"type": "read_csv", "path": str(tmp_path / "in")})
    assert table["sales"].to_pylist() == [10, 20, 30] * 5


@pytest.mark.parametrize(
    "rows", ["Total,60\nd,5\n", "Total,25\n", "Total Recall,99\n", "Totally,60\n"]
)
def test_a_row_that_only_has_the_word_is_data(read, rows):
    assert len(read(SALES + rows)["shop"]) == 3 + rows.count("\n")


def test_totals_that_do_not_add_up_need_a_setting(read):
    content = SALES + "Total,120\n"
    with pytest.raises(DataError, match="line 5: .*labelled as a total.*`total_row: true`"):
        read(content)
    assert read(content, total_row=True)["sales"] == [10, 20, 30]
    assert read(content, total_row=False)["sales"] == [10, 20, 30, 120]
    assert read(SALES + ",60\n\n", total_row=True)["sales"] == [10, 20, 30]


@pytest.mark.parametrize(
    "content",
    [
        "great film,pos\nawful film,neg\nfine,pos\n",
        "ham\tsee you\nspam\twin now\nham\tok\n",
        "ann@example.com,Ann\nbob@example.com,Bob\ncy@example.com,Cy\n",
        "a/1.jpg,cat\na/2.jpg,dog\nb/x.png,cow\n",
        "u1,red\nu2,green\nu30,blue\n",
    ],
)
def test_a_first_row_of_text_like_the_others_is_no_header(read, content):
    with pytest.raises(DataError, match="line 1: .*no header. Set `header: false`"):
        read(content)
    assert len(read(content, header=False)["column_1"]) == 3
    assert {len(cells) for cells in read(content, header=True).values()} == {2}


@pytest.mark.parametrize(
    "content",
    [
        "text,label\ngreat,pos\nawful,neg\nfine,pos\n",
        "word,tag\nthe,DET\nword,NOUN\nis,VERB\nout,ADV\n",
        "type,n\ntype,1\ntype,2\nother,3\n",
    ],
)
def test_a_header_over_text_is_one(read, content):
    assert list(read(content)) == content.split()[0].split(",")


TABLE = "Date,Text,Out,In\n18/04/2026,Shop,6.5,\n19/04/2026,Pay,,900\n20/04/2026,Rent,400,\n"


@pytest.mark.parametrize(
    ("preamble", "table"),
    [
        ('Account:,Savings 12-345\nAvailable,"1,200.50"\n\nHistory\n', TABLE),
        ("Account:,Savings,,\nAvailable,5,,\n,,,\n", TABLE),
        ("Account;12345\nOwner;Ann\n\n", TABLE.replace(",", ";")),
        ("Account:,Savings\n\n", "Date,Amount\n2026-04-18,5\n2026-04-19,6\n"),
    ],
)
def test_lines_of_label_and_value_above_the_table_are_skipped(read, preamble, table):
    assert read(preamble + table) == read(table)


@pytest.mark.parametrize("top", ["a,b,c\nd,e,1\n", "name,kind,n\nann,x,1\nbob,y,2\n\n"])
def test_a_wider_table_further_down_names_skip_rows(read, top):
    lines = top.count("\n")
    with pytest.raises(DataError, match=f"line {lines + 1}: .*`skip_rows: {lines}`") as caught:
        read(top + TABLE, max_bad_rows=9)
    assert "max_bad_rows" not in str(caught.value)
    assert read(top + TABLE, skip_rows=lines) == read(TABLE)


FORMULAS = ["=1+1", "\t=A1", "+A1", "-2+3", "@SUM(A1:A2)", "-1+cmd|' /C calc'!A0", "+Sheet1!B2"]
HARMLESS = ["-5", "-1e+5", "- item", "@name hello", "+49 151 123", "+1-555-0100", "a=b", "-", ""]


@pytest.mark.parametrize("text", FORMULAS)
def test_a_formula_stops_the_writer_until_it_is_told(tmp_path, text):
    for table in (pa.table({"note": ["ok", None, text]}), pa.table({"note": [[text, "b"]]})):
        with pytest.raises(DataError, match="column 'note'.*`escape_formulas: true`") as caught:
            write_table(CsvSink(path=tmp_path / "stopped"), table)
        assert text not in str(caught.value)
    with pytest.raises(ConfigError, match="escape_formulas"):
        write_table(CsvSink(path=tmp_path / "stopped"), pa.table({text: [1]}))
    for escapes in (True, False):
        table, folder = pa.table({text: [text]}), tmp_path / str(escapes)
        write_table(CsvSink(path=folder, escape_formulas=escapes), table)
        with open(next(folder.glob("part-*")), newline="") as file:
            assert list(csv.reader(file)) == [["'" * escapes + text]] * 2
        assert read_table(CsvSource(path=folder)) == table


def test_text_that_only_starts_with_a_sign_is_written_as_it_is(tmp_path):
    table = pa.table({"-n": [-1.5] * len(HARMLESS), "text": HARMLESS})
    write_table(CsvSink(path=tmp_path), table)
    with open(next(tmp_path.glob("part-*")), newline="") as file:
        assert [row["text"] for row in csv.DictReader(file)] == HARMLESS


@pytest.mark.slow
@settings(max_examples=30, derandomize=True)
@given(st.lists(st.text("=+-@'\t\r\n,\"a(1", max_size=5) | st.none(), min_size=1, max_size=6))
def test_escaped_text_reads_back(tmp_path_factory, texts):
    table, folder = pa.table({"t": pa.array(texts, pa.string())}), tmp_path_factory.mktemp("out")
    write_table(CsvSink(path=folder, escape_formulas=True), table)
    assert read_table(CsvSource(path=folder)) == table


@pytest.mark.parametrize("units", [",kg,\n", "-,kg,[m]\n"])
def test_a_row_of_units_needs_a_setting(read, units):
    content = f"name,weight,height\n{units}a,1,2\nb,3,4\n"
    with pytest.raises(DataError, match="line 2: .*`units_row: true`"):
        read(content)
    assert read(content, units_row=True) == read(content.replace(units, ""))
    assert read(content, units_row=False)["weight"] == ["kg", "1", "3"]


@pytest.mark.parametrize("content", ["a,b\nx,1\n", '"a","b"\r\n"x","y"\r\n'])
def test_files_that_were_joined_end_to_end(read, content):
    assert read(content * 3) == {name: cells * 3 for name, cells in read(content).items()}
