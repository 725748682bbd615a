"""`read_warc`, with warcio as the judge."""

import datetime
import gzip
import io
import tracemalloc
import zlib

import pyarrow as pa
import pytest
from fastwarc.stream_io import BrotliWriter
from hypothesis import given, settings
from hypothesis import strategies as st
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from recordmill import Context, DataError
from recordmill.io_connectors import WarcSource
from recordmill.io_connectors.detect import reader_options
from recordmill.io_connectors.in_process import read_all, settle
from tests.support.contract import SourceContract
from tests.support.crawls import DATE, PACKERS, chunked, pages_by_warcio, record, response
from tests.support.helpers import Recorder, read_table

PAGE = "<html><p>Größe und Maße</p></html>"
THREE = [response(f"<p>{name * 40}</p>".encode(), name) for name in "abc"]


def saved(folder, content, name="in"):
    (folder / name).write_bytes(content)
    return folder / name


def read(folder, records, layout="members", context=None, **options):
    return read_table(WarcSource(path=saved(folder, PACKERS[layout](records)), **options), context)


def names(table):
    return "".join(url[-1] for url in table["url"].to_pylist())


class TestWrittenByWarcio(SourceContract):
    def split_options(self):
        return [{"split_bytes": size} for size in (90, 333, 1500)]

    @pytest.fixture(params=[False, True], ids=["plain", "gzip"])
    def stored(self, tmp_path, request):
        with open(tmp_path / "in", "wb") as file:
            writer = WARCWriter(file, gzip=request.param)
            writer.write_record(writer.create_warcinfo_record("in", {"software": "a test"}))
            for name in "abc":
                http = StatusAndHeaders("200 OK", [("Content-Type", "text/html")], "HTTP/1.1")
                body = PAGE.encode()
                facts = {"WARC-Record-ID": name, "WARC-Date": DATE}
                writer.write_record(
                    writer.create_warc_record(
                        name,
                        "response",
                        io.BytesIO(body),
                        warc_headers_dict=facts,
                        http_headers=http,
                    )
                )
        date = pa.array([datetime.datetime.fromisoformat(DATE)] * 3, pa.timestamp("us", "UTC"))
        headers = {"id": [*"abc"], "url": [*"abc"], "date": date}
        return pa.table(headers | {"content_type": ["text/html"] * 3, "html": [PAGE] * 3})

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: WarcSource(path=tmp_path / "in", **options)


_RECORDS = st.one_of(
    st.text("aé<> \r\n", max_size=60).map(lambda text: response(f"<p>{text}".encode())),
    st.sampled_from(
        [
            record(b"GET / HTTP/1.1\r\n\r\n", "request"),
            response(b"<p>gone", status=404),
            response(chunked(PAGE.encode()), "c", "Transfer-Encoding: chunked"),
            # A crawl may hold crawls, and pages about them.
            response(b"<pre>" + b"".join(THREE), "d"),
            response(PACKERS["members"](THREE), media="application/gzip"),
            response(response(b"%PDF-1.4\0") * 3, media="application/warc"),
        ]
    ),
)


@settings(max_examples=80)
@given(
    st.lists(_RECORDS, min_size=1, max_size=7), st.sampled_from([*PACKERS]), st.integers(40, 900)
)
def test_records_equal_warcios_at_every_split_size(tmp_path_factory, records, layout, size):
    table = read(tmp_path_factory.mktemp("w"), records, layout, split_bytes=size, origin=True)
    found = zip(*table.select(["id", "url", "html", "record"]).to_pydict().values(), strict=True)
    # warcio refuses a file that is gzipped whole.
    content = PACKERS["plain" if layout == "whole" else layout](records)
    assert list(found) == pages_by_warcio(io.BytesIO(content))


@pytest.mark.parametrize(("layout", "is_cut"), [("plain", 1), ("members", 1), ("whole", 0)])
def test_workers_share_a_file_unless_it_is_gzipped_whole(tmp_path, layout, is_cut):
    source = WarcSource(path=saved(tmp_path, PACKERS[layout](THREE)), split_bytes=100)
    sizes = [sum(map(len, read_all(source, one))) for one in _each_split(settle(source))]
    assert [size for size in sizes if size] == ([1, 1, 1] if is_cut else [3])


def _each_split(plan):
    return [type(plan)(schema=plan.schema, splits=[split], inputs={}) for split in plan.splits]


def _brotli(body):
    class Kept(io.BytesIO):
        def close(self):
            pass

    with BrotliWriter(stream := Kept()) as writer:
        writer.write(body)
    return stream.getvalue()


_BODY = PAGE.encode()


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (lambda: gzip.compress(_BODY), ["Content-Encoding: gzip"]),
        (lambda: gzip.compress(_BODY), ["Content-Encoding: x-gzip"]),
        (lambda: _brotli(_BODY), ["Content-Encoding: br"]),
        (lambda: zlib.compress(_BODY), ["Content-Encoding: deflate"]),
        (lambda: zlib.compress(_BODY)[2:-4], ["Content-Encoding: deflate"]),
        (
            lambda: chunked(gzip.compress(_BODY)),
            ["Content-Encoding: gzip", "Transfer-Encoding: chunked"],
        ),
        (lambda: _BODY, ["Content-Encoding: gzip", "Transfer-Encoding: chunked"]),
        (lambda: _BODY, ["Content-Encoding: UTF-8"]),
        (lambda: b"\xef\xbb\xbf" + _BODY, []),
    ],
)
def test_http_encodings_are_undone(tmp_path, body, headers):
    assert read(tmp_path, [response(body(), "a", *headers)])["html"].to_pylist() == [PAGE]


@pytest.mark.parametrize(
    ("text", "stored_as", "declared"),
    [
        ("<p>Да", "koi8-r", "KOI8-R"),
        ("<p>港の船", "shift_jis", '"Shift_JIS"'),
        ("<p>港の船", "iso2022_jp", "iso-2022-jp"),
        ("<p>“5 €”", "cp1252", "ISO-8859-1"),
        ("<p>Größe", "utf-8", "ISO-8859-1"),
        ("<p>Größe", "utf-16", "utf-8"),
        ("<p>Größe", "utf-16-le", "UTF-16"),
        ("<p>Größe", "utf-8", "UTF-16"),
        ('<meta charset="windows-1251"><p>Да', "cp1251", "utf-8"),
        ('<meta charset="windows-1251"><p>Да', "cp1251", "nonsense"),
    ],
)
def test_charsets(tmp_path, text, stored_as, declared):
    page = response(text.encode(stored_as), media=f"Text/HTML; charset={declared}")
    assert read(tmp_path, [page]).select(["content_type", "html"]).to_pylist() == [
        {"content_type": "text/html", "html": text}
    ]


@pytest.mark.parametrize("media", ["text/html; charset=utf-8", "text/html"])
def test_a_page_that_the_crawler_cut_inside_a_character_keeps_the_rest(tmp_path, media):
    page = response("<p>Größe €".encode()[:-1], media=media, warc=["WARC-Truncated: length"])
    assert read(tmp_path, [page])["html"].to_pylist() == ["<p>Größe \ufffd"]


def test_a_stray_byte_does_not_change_the_encoding(tmp_path):
    page = response("<p>Привет".encode() + b"\xa0.", media="text/html; charset=latin1")
    assert read(tmp_path, [page])["html"].to_pylist() == ["<p>Привет\ufffd."]


def test_what_is_no_page_is_left_out_and_counted(tmp_path):
    records = [
        record(b"GET / HTTP/1.1\r\n\r\n", "request"),
        response(b"<p>moved", status=301),
        *[response(b"<p>gone", status=404)] * 2,
        response(b"%PDF-1.4" * 20_000, media="application/pdf"),
        response(b"%PDF-1.4", warc=["WARC-Identified-Payload-Type: application/pdf"]),
        response(b"User-agent: *", media=None),
        response(b""),
        record(b"", "revisit"),
        response(b"<html>", "a", media=None),
        response(b"<p>", "b", media="text/plain", warc=["WARC-Identified-Payload-Type: text/html"]),
    ]
    heard = Recorder()
    assert names(read(tmp_path, records, context=heard, max_page_bytes=100)) == "ab"
    assert not heard.rejects and heard.warnings == [
        "Left out empty responses: 1.",
        "Left out error responses: 2.",
        "Left out redirects: 1.",
        "Left out responses that are not HTML: 3.",
        "Left out revisit records: 1.",
    ]


_BAD = {
    "served as HTML, but is a PDF": response(b"%PDF-1.4"),
    "larger than `max_page_bytes`": response(b"<p>" * 30_000),
    "page is larger": response(gzip.compress(b"<p>" * 30_000), "x", "Content-Encoding: gzip"),
    "cannot be undone": response(b"\x1f\x8b\x08\xff" * 9, "x", "Content-Encoding: gzip"),
    "Content-Length says": THREE[1].replace(b"<p>bbbbbb", b"<p>" + b"b" * 30),
    "header is damaged": THREE[1].replace(b"Content-Length", b"Content-Lenght"),
    "no WARC record begins": b"stray bytes " * 3,
    "cut short|Content-Length says": THREE[1][:-30],
}


@pytest.mark.parametrize("layout", ["plain", "members", "whole"])
@pytest.mark.parametrize("reason", _BAD)
def test_a_bad_record_is_placed_and_costs_no_other(tmp_path, layout, reason):
    records = [THREE[0], _BAD[reason], THREE[2]]
    offset = len(PACKERS["plain" if layout == "whole" else layout](records[:1]))
    for size in (None, 150 if len(records[1]) < 1000 else 5000):
        options = {"max_page_bytes": 1000, "split_bytes": size}
        with pytest.raises(DataError, match=f"in, byte offset {offset}: .*({reason})"):
            read(tmp_path, records, layout, **options)
        heard = Recorder()
        assert names(read(tmp_path, records, layout, heard, max_bad_rows=1, **options)) == "ac"
        assert [error.offset for error in heard.rejects] == [offset]


@pytest.mark.parametrize("layout", ["plain", "members", "whole"])
def test_no_cut_gives_a_part_of_a_page(tmp_path, layout):
    whole = read(tmp_path, THREE, layout)["html"].to_pylist()
    content = PACKERS[layout](THREE)
    ends = [len(PACKERS[layout](THREE[:count])) for count in (1, 2, 3)]
    for size in range(9, len(content), 5):
        heard, source = Recorder(), WarcSource(path=saved(tmp_path, content[:size]), max_bad_rows=9)
        pages = read_table(source, heard)["html"].to_pylist()
        assert pages == whole[: len(pages)]
        # Only the blank lines after a record may go unnoticed.
        slack = 4 if layout == "plain" else 0
        assert len(heard.rejects) == 1 or any(0 <= end - size <= slack for end in ends), size


def test_a_wrong_checksum(tmp_path):
    members = [bytearray(gzip.compress(one, 0)) for one in THREE]
    members[1][-30] ^= 1
    heard, source = Recorder(), WarcSource(path=saved(tmp_path, b"".join(members)), max_bad_rows=1)
    assert names(read_table(source, heard)) == "ac"
    assert [error.offset for error in heard.rejects] == [len(members[0])]

    whole = bytearray(gzip.compress(b"".join(THREE * 500), 0))
    whole[-30] ^= 1
    with pytest.raises(DataError, match="damaged"):
        read_table(WarcSource(path=saved(tmp_path, whole), max_bad_rows=9), Recorder())


@pytest.mark.parametrize("layout", ["plain", "members", "whole"])
def test_memory_follows_neither_the_file_nor_a_record_that_is_left_out(tmp_path, resize, layout):
    resize(batch=1 << 18)
    records = [response(bytes(20 << 20), media="video/mp4"), *[response(b"<p>" * 30_000)] * 200]
    source = WarcSource(path=saved(tmp_path, PACKERS[layout](records)), max_page_bytes=1 << 20)
    tracemalloc.start()
    try:
        assert sum(map(len, read_all(source, settle(source), Context()))) == 200
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_wet_gives_text_and_is_not_mixed_with_warc(tmp_path):
    records = [record(b"x: y", "warcinfo"), record("Größe\n".encode(), "conversion")]
    table = read(tmp_path, records)
    assert table.column_names == ["id", "url", "date", "content_type", "text"]
    assert table["text"].to_pylist() == ["Größe\n"]
    saved(tmp_path, THREE[0], "other")
    with pytest.raises(DataError, match="in: this holds extracted text, but .*other holds resp"):
        WarcSource(path=tmp_path).plan()


@pytest.mark.parametrize("layout", ["plain", "members", "whole"])
def test_a_job_needs_no_format(job, layout):
    path = saved(job.folder, PACKERS[layout]([*THREE, response(b"", status=302)]))
    assert names(job.table(reader_options(str(path), None, {"split_bytes": 200}))) == "abc"
    assert "Left out redirects: 1." in str(job.summary.warnings)


def test_records_after_damage_have_one_number_at_any_split_size(tmp_path):
    records = [THREE[0][:-30] + THREE[1], THREE[2]]
    for size in (None, 400):
        options = {"max_bad_rows": 1, "origin": True, "split_bytes": size}
        assert read(tmp_path, records, "members", Recorder(), **options)["record"].to_pylist() == [
            2,
            3,
        ]
