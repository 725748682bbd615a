"""Pages become the text that the libraries give, and those that would stall them are refused."""

import json
import random

import pytest
import trafilatura
from resiliparse.parse.html import HTMLTree

import recordmill
from recordmill.cli.samples.crawl import as_html, response
from recordmill.transforms.text import _markup
from tests.support.workbench import values
from tests.transforms.text.test_languages import PROSE

STEP = {"type": "extract_html"}


def texts(job, pages, options=(), **columns):
    reader = job.parquet(html=pages, **columns)
    return job.table(reader, STEP | dict(options), workers=1)["text"].to_pylist()


def test_the_main_text_stays_and_a_page_without_any_keeps_its_row(job):
    pages = [as_html("Boats &amp; nets.\nRopes.<script>x = 1</script>"), "", None, "<img src=x>"]
    assert texts(job, pages) == ["Boats & nets.\n\nRopes.", "", None, ""]


def test_trafilatura(job):
    page = as_html(f"{PROSE['de']}\n{PROSE['fr']}")
    wanted = trafilatura.extract(page, favor_precision=True, include_comments=False)
    assert PROSE["de"] in wanted
    assert texts(job, [page, ""], {"method": "trafilatura"}) == [wanted, ""]


def test_bytes_in_any_encoding(job):
    ru, de, ja = PROSE["ru"], PROSE["de"], "朝早く、漁師は小さな船で湖に出ました。" * 5

    def page(text, encoding, declared=""):
        return f"{f'<meta charset={declared}>' * bool(declared)}<p>{text}".encode(encoding)

    cases = [
        (page(ru, "utf-8-sig"), None, ru),
        (page(ru, "utf-16"), None, ru),
        (page(ru, "cp1251"), None, ru),
        (page(ru, "koi8-r", "koi8-r"), None, ru),
        (page("Да", "koi8-r", "latin1"), 'text/html; charset="KOI8-R"', "Да"),
        (page(de, "utf-8", "latin1"), "text/html; charset=latin1", de),
        (page(de, "latin1", "utf-8"), "text/html; charset=utf-8", de),
        (page(ja, "shift_jis"), "text/html; charset=nonsense", ja),
        (page(ja, "iso2022_jp", "iso-2022-jp"), None, ja),
        (page("Tür zü", "utf-8")[:-1], None, "Tür z\ufffd"),
        (page(ru, "utf-8") + b"\xa0.", None, f"{ru}\ufffd."),
    ]
    pages, types, wanted = map(list, zip(*cases, strict=True))
    assert texts(job, pages, content_type=types) == wanted


BAD = {
    "max_depth": b"<div>" * 200_000,
    "nests": b"".join(b"<p><font size=%d>x" % n for n in range(50_000)),
    "deeper": b"<span><div></span>" * 100_000,
    "max_bytes": b"x" * (9 << 20),
    "binary": b"%PDF-1.4\n1 0 obj",
    "no HTML": bytes(range(256)),
    "attributes": b"<a " + b" ".join(b"a%d=1" % n for n in range(200_000)) + b">",
    "options": b"<select>" + b"<option>x" * 200_000,
    "elements": b"".join(b"<p><b id=%d>" % n for n in range(400)) + b"<p>x" * 200_000,
}


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_page_is_named(job, reason):
    with pytest.raises(recordmill.DataError, match=f"in.parquet.*record 2.*{reason}"):
        texts(job, [b"<p>Good", BAD[reason]])


def test_bad_pages_of_a_crawl_are_set_aside_and_counted(job):
    pages = [b"<p>One", BAD["max_depth"], b"<p>Two"]
    records = [response(n, f"https://pier.example/{n}", page) for n, page in enumerate(pages)]
    (job.folder / "a.warc.gz").write_bytes(b"".join(records))
    out = job.through({"type": "read_warc", "path": "a.warc.gz"}, STEP | {"max_bad_rows": 1})
    assert values(out, "text") == ["One", "Two"] and job.summary.rows_rejected == 1
    (reject,) = (json.loads(file.read_text()) for file in (out / "_rejects").iterdir())
    assert reject["file"].endswith("a.warc.gz") and "000000000001>" in reject["reason"]


@pytest.mark.parametrize("options", [{}, {"split_bytes": 600}, {"max_bad_rows": 1}])
def test_a_page_that_stops_a_crawl_is_found_by_its_offset(job, options):
    pages = [*[b"<p>One"] * 4, b"", b"<p>Two", BAD["max_depth"], b"<p>Three"]
    pages[1] = bytes(99) if "max_bad_rows" in options else pages[1]
    records = [response(n, f"https://pier.example/{n}", page) for n, page in enumerate(pages)]
    (job.folder / "a.warc.gz").write_bytes(b"".join(records))
    offset = sum(map(len, records[:6]))
    with pytest.raises(recordmill.DataError, match=f"a.warc.gz, byte offset {offset},.*0006>"):
        job.through({"type": "read_warc", "path": "a.warc.gz"} | options, STEP)


def depth_of(page):
    level, depth = [HTMLTree.parse(page).body], -1
    while level:
        level, depth = [child for node in level for child in node.children], depth + 1
    return depth


@pytest.mark.parametrize(
    ("before", "piece"),
    [
        ("", "<p>x<br><img src=x>"),
        ("", "<P><FONT size=2>x"),
        ("<ul>", "<li><a href='>'>x"),
        ("<ul>", "<li><div>x"),
        ("<dl>", "<dt>x<dd><span>y"),
        ("<table>", "<tr><td><font size=1><b>x<td><div>y"),
        ("", "<div><span>x</div>"),
        ("", "<b><i>x</b></i>"),
        ("", "<h1>x</h2>"),
        ("<select>", "<option>x"),
        ("<svg>", "<path d='1'/>"),
        ("", "<script>'<div>'</script><!-- <div> -->"),
        ("", "<form><input>"),
    ],
)
def test_sloppy_pages_are_not_taken_for_deep_ones(before, piece):
    page = before + piece * 100
    assert depth_of(page) < 10 and _markup.measure(page.encode(), 512, 10**6)[0] < 10


@pytest.mark.slow
def test_no_repeated_run_of_tags_is_far_deeper_than_it_measures():
    names = "a b button dd div font form h1 li option p rt span svg table td tr ul".split()
    tags = [form.format(name) for name in names for form in ("<{}>", "<{}>", "</{}>", "<{}/>")]
    rng, missed = random.Random(0), []
    for _ in range(300):
        run = "".join(rng.choices(tags, k=rng.randint(1, 4)))
        if depth_of(run * 60) > 8 * _markup.measure(run.encode() * 60, 512, 10**6)[0] + 10:
            missed.append(run)
    assert not missed
