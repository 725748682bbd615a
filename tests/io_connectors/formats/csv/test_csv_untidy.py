import pytest

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.formats.csv.source import CsvSource
from tests.support.helpers import Recorder, read_table

CLEAN = "id,name,price\n1,Zoë,2.5\n2,Bob,3\n"
ROWS = {"id": [1, 2], "name": ["Zoë", "Bob"], "price": [2.5, 3.0]}


@pytest.fixture
def read(tmp_path):
    def read(content, context=None, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(CsvSource(path=path, **options), context).to_pydict()

    return read


SAVED_AS = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Prices, by name\n\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "title over semicolons": "Prices, 2024\n" + CLEAN.replace(",", ";"),
    "export details": "Report\nExported,2024-01-31\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "delimiter ends lines": CLEAN.replace("\n", ",\n"),
    "delimiter ends rows": "id,name,price\n1,Zoë,2.5,\n2,Bob,3,\n",
    "space after delimiter": 'id, name, price\n1, "Zoë", 2.5\n2, Bob, 3\n',
    "spaces around": " id ,name ,price \n 1 ,Zoë, 2.5\n2 ,Bob,3 \n",
    "all quoted": '"id","name","price"\n"1","Zoë","2.5"\n"2","Bob","3"\n',
    "decimal comma": "id;name;price\n1;Zoë;2,5\n2;Bob;3\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_saved_forms_read_as_the_clean_file(read, form):
    assert read(SAVED_AS[form]) == ROWS
    assert read(SAVED_AS[form], split_bytes=6) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,a,2.5\n2,b,3\n", "line 1: .*no header"),
        ("a,b,a\n1,2,3\n", "line 1: .*'a' twice"),
        ("a,b,c\n1,2,3\n4,5\n", "line 3: the row has 2"),
        ("a,b\n1,2,3\n", "line 2: the row has 3"),
        ("a,b\nx,y,z\nu,v,w\n", "line 2: the row has 3"),
        ("a,b,c\n1,2,3\n4,5,6,\n", "line 3: the row has 4"),
        ('a,b\n1,"x"y\n', "line 2: .*quote"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: .*quote"),
        (CLEAN.encode("cp1252"), "line 2: .*`encoding`"),
        (CLEAN.encode("utf-16"), "line 1: .*`encoding`"),
        (b"PK\x03\x04....", "workbook"),
    ],
)
def test_faults_are_named_with_their_line(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding, split_bytes=5) == ROWS


def test_wrong_encoding_names_the_option(read):
    with pytest.raises(DataError, match=r"not ascii text.*`encoding`"):
        read(CLEAN, encoding="ascii")


def test_whatever_is_skipped_is_reported(read):
    context = Recorder()
    read("Prices\n" + CLEAN + ",,\nTotal,,5.5\n", context)
    assert len(context.warnings) == 3
    for warning, words in zip(context.warnings, ["title", "1 row(s)", "total"], strict=True):
        assert words in warning


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (",a\n0,x\n", {"column_1": [0], "a": ["x"]}),
        ("land,2019,2020\nNO,1,2\n", {"land": ["NO"], "2019": [1], "2020": [2]}),
        ('size\n5" disk\nsmall; round\n', {"size": ['5" disk', "small; round"]}),
        ("a,b\nx|y|z,u\n", {"a": ["x|y|z"], "b": ["u"]}),
        ('"two\nlines",b\n1,2\n', {"two\nlines": [1], "b": [2]}),
        ("a,b\n\ufeffx, y \n", {"a": ["\ufeffx"], "b": [" y "]}),
        ("a,b\n", {"a": [], "b": []}),
        ("", {}),
    ],
)
def test_layouts_that_only_look_untidy(read, content, columns):
    assert read(content) == columns


def test_no_header(read):
    assert read("1,x\n", header=False) == {"column_1": [1], "column_2": ["x"]}
    assert read("1,2,x\n", schema={"I1..I2": "int8", "c": "string"}) == {
        "I1": [1],
        "I2": [2],
        "c": ["x"],
    }
    with pytest.raises(DataError, match="must name every column"):
        read("1,2,x\n", header=False, schema={"a": "int8"})


def test_skip_rows(read):
    assert read("x,y,z\n" + CLEAN, skip_rows=1) == ROWS


def test_misspelt_schema_name(read):
    with pytest.raises(ConfigError, match="Did you mean 'price'"):
        read(CLEAN, schema={"prise": "float32"})


def test_a_markdown_fence_is_named(read):
    with pytest.raises(DataError, match="Markdown fence"):
        read(f"```csv\n{CLEAN}```\n")
