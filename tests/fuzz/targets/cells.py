"""CSV and Excel files, and the cells in them."""

import base64
import functools
import io
import zipfile
from xml.sax.saxutils import escape

import pyarrow as pa

from recordmill.io_connectors import CsvSink, CsvSource, ExcelSource
from recordmill.io_connectors.codecs import _base64, _cells, _spelling
from tests.fuzz.inputs import column, edge, mutated, read, size, sometimes, stored, text
from tests.support.helpers import write_table

CELLS = {
    "int64": [
        "0",
        "-7",
        "007",
        "9223372036854775807",
        "-9223372036854775808",
        "1,234,567",
        "1'234",
    ],
    "float64": ["-12.5", "1e308", "1e-400", ".5", "1.234,5", "NaN", "-inf", "0." + "3" * 30],
    "bool": ["true", "FALSE", "NA", " "],
    "date": ["2024-01-31", "31 Jan 2024", "31/01/2024", "1/2/2024", "0001-01-01", "Jan 31, 2024"],
    "timestamp": ["2024-02-29T23:59:59.123456789+05:30", "1/31/2024 1:02 PM", "9999-12-31 24:00Z"],
    "bytes": ["QUJD", "QQ==", "-_-_", "QUI"],
    "list<int32>": ["1,2", "[1, 2]", "[]"],
    "json": ['{"a": [1, null]}', '"\\u00e9"'],
    "string": ["", "a", 'say "a"', "a\nb", "größe", "x" * 70],
}
_TELLING = b'",;\t\r\n \0\x1f\xef\xff.-:/09eE+'


def cell(rng, kind=None, chance=0.5):
    sound = [own.encode() for own in CELLS[kind or rng.choice(list(CELLS))]]
    return sometimes(rng, chance, mutated, rng.choice(sound), sound, _TELLING).decode(
        errors="ignore"
    )


def fuzz_cells(rng, folder):
    kind = rng.choice(list(CELLS))
    cells = column(rng, lambda rng: cell(rng, kind), pa.string())
    # Alone in its buffer, a cell has a guarded end.
    for own in [cells, *(pa.array([one], pa.string()) for one in cells.to_pylist()[:20])]:
        assert len(_cells.classify(own)) == len(_cells.parse_moments(own, rng.random() < 0.5))
        texts = own.to_pylist()
        if (integers := _cells.parse_plain_integers(own)) is not None:
            assert integers.to_pylist() == [one and int(one) for one in texts]
        if (floats := _cells.parse_plain_floats(own)) is not None:
            assert floats[0].to_pylist() == [one and float(one) for one in texts]


def fuzz_base64(rng, folder):
    values, url_safe = (
        column(rng, lambda rng: rng.randbytes(size(rng)), pa.binary()),
        rng.random() < 0.5,
    )
    encode = base64.urlsafe_b64encode if url_safe else base64.b64encode
    texts = _base64.encode(values, url_safe).cast(pa.string())
    assert texts.to_pylist() == [
        own if own is None else encode(own).decode() for own in values.to_pylist()
    ]
    assert _base64.decode(texts).to_pylist() == values.to_pylist()
    _base64.decode(column(rng, lambda rng: cell(rng, "bytes"), pa.string())).validate(full=True)


def fuzz_spelling(rng, folder):
    def number(rng):
        return rng.choice([-1, 1]) * min(edge(rng), 2**63 - 1) >> rng.choice([0, 0, 44])

    numbers = column(rng, number, pa.int64())
    assert _spelling.integers(numbers) == numbers.cast(pa.large_string())
    for own in [numbers, *(numbers[row : row + 1] for row in range(min(len(numbers), 9)))]:
        _spelling.moments(own, rng.random() < 0.5)
        for floats in (own.view(pa.float64()), own.cast(pa.float64(), safe=False)):
            if (texts := _spelling.short_floats(floats)) is not None:
                assert texts.cast(pa.float64()) == floats
    texts = column(rng, cell, pa.large_string())
    cells = _spelling.csv_cells(texts, rng.choice(",§").encode())
    constants = [text(rng).encode() for _ in range(3)]
    _spelling.join(constants, [texts, cells], text(rng).encode(), None).validate(full=True)


def fuzz_csv(rng, folder):
    kinds = {f"c{n}": rng.choice(list(CELLS)) for n in range(rng.choice([1, 2, 3, 9]))}
    delimiter, ending = (
        rng.choice([",", ",", ";", "\t", "::", "§"]),
        rng.choice(["\n", "\r\n", "\r"]),
    )
    quotes, chance = rng.choice([0, 0.5, 1]), rng.choice([0, 0.05])

    def spelt(own):
        return '"' + own.replace('"', '""') + '"' if rng.random() < quotes else own

    rows = [
        kinds,
        *([cell(rng, kind, chance) for kind in kinds.values()] for _ in range(size(rng))),
    ]
    content = "".join(delimiter.join(map(spelt, row)) + ending for row in rows)
    content = content.encode(encoding := rng.choice(["utf-8"] * 8 + ["utf-8-sig", "utf-16"]))
    options = {
        "delimiter": delimiter,
        "header": rng.random() < 0.8,
        "quoting": rng.random() < 0.7,
        "schema": kinds,
        "decimal": rng.choice(".,"),
        "split_bytes": 1 + len(content) // rng.randrange(2, 6),
        "max_cell_bytes": rng.randrange(1, 200),
        "max_line_bytes": rng.randrange(1, 900),
        "skip_rows": rng.randrange(3),
    }
    options = {name: own for name, own in options.items() if rng.random() < 0.3}
    path = stored(folder, "in.csv", mutated(rng, content, [content], _TELLING))
    read(CsvSource(path=path, encoding=encoding, max_bad_rows=rng.choice([0, 999, 999]), **options))


def fuzz_csv_round_trip(rng, folder):
    rows = rng.randrange(1, 9)
    table = pa.table(
        {
            "id": range(rows),
            "bytes": column(rng, lambda rng: b"." + rng.randbytes(size(rng)), pa.binary(), rows),
            "text": column(rng, lambda rng: "." + text(rng).replace("\0", ""), pa.string(), rows),
        }
    )
    write_table(CsvSink(path=folder / "out"), table)
    assert read(CsvSource(path=folder / "out")).equals(table)


@functools.cache
def _workbook():
    import openpyxl

    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append([1])
    book.active["A1"].number_format = "yyyy-mm-dd hh:mm"
    book.save(content)
    with zipfile.ZipFile(content) as package:
        return {name: package.read(name) for name in package.namelist()}


def _sheet_cell(rng, place):
    number = rng.choice(
        [edge(rng), -edge(rng), rng.random() * 10 ** rng.randrange(-320, 308), 45e3]
    )
    return rng.choice(
        [
            f'<c r="{place}" s="{rng.choice("001")}"><v>{number}</v></c>',
            f'<c r="{place}" t="inlineStr"><is><t>{escape(cell(rng))}</t></is></c>',
            f'<c r="{place}" t="b"><v>1</v></c>',
            f'<c r="{place}" t="e"><v>#DIV/0!</v></c>',
            "",
        ]
    )


def fuzz_excel(rng, folder):
    letters = "ABCD"[: rng.randrange(1, 5)]
    rows = "".join(
        f'<row r="{n}">{"".join(_sheet_cell(rng, f"{own}{n}") for own in letters)}</row>'
        for n in range(1, size(rng, 20) + 2)
    )
    sheet = f"<worksheet><sheetData>{rows}</sheetData></worksheet>".encode()
    parts, content = _workbook() | {"xl/worksheets/sheet1.xml": sheet}, io.BytesIO()
    with zipfile.ZipFile(content, "w") as package:
        for name, part in parts.items():
            # A fixed date, so that a seed gives the same bytes again.
            package.writestr(
                zipfile.ZipInfo(name), sometimes(rng, 0.1, mutated, part, [part], b'<>"9Z')
            )
    path = stored(folder, "in.xlsx", sometimes(rng, 0.2, mutated, content.getvalue(), [b""]))
    read(ExcelSource(path=path, header=rng.random() < 0.3, max_bad_rows=99))
