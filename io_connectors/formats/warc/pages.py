"""From a record to a page: which responses are pages, and their bodies as UTF-8."""

from __future__ import annotations

import datetime
import io
import re
from typing import Literal, NamedTuple

from fastwarc.warc import WarcHeader, WarcRecord
from isal import isal_zlib
from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

from recordmill.io_connectors.formats.warc.framing import HEADER_BYTES, IsalError, Record
from recordmill.io_connectors.storage.signatures import signature_of

_Decoding = Literal["all", "transfer", "content", "none"]
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_BOM = b"\xef\xbb\xbf"
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<")
_HTML = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)")
_SNIFFED_BYTES = 512
# Servers send these, and FastWARC does not know them.
_OTHER_WINDOWS = {"deflate": -15, "x-gzip": 31}


class Page(NamedTuple):
    id: str | None
    url: str | None
    date: datetime.datetime | None
    content_type: str | None
    content: bytes
    """Valid UTF-8."""


class BadPageError(Exception):
    """With the reason."""


def page_of(record: Record, limit: int) -> Page | str:
    """The page in a response or a conversion. If there is none, what such records are called."""
    try:
        parsed = _parse(record)
        if record.type == b"conversion":
            media_type = _media_type(parsed.headers.get("Content-Type"))
            if media_type and not media_type.startswith("text/"):
                return "conversions that are not text"
            return _page(parsed, media_type, _as_utf8(_read(record, parsed, limit), "utf-8"))
        return _response(record, parsed, limit)
    except (OSError, ValueError):
        raise BadPageError("the record's headers are damaged") from None


def _parse(record: Record) -> WarcRecord:
    if record.is_whole:
        return WarcRecord.from_bytes(record.data)
    return WarcRecord.from_reader(io.BytesIO(record.data))


def _response(record: Record, parsed: WarcRecord, limit: int) -> Page | str:
    if not parsed.is_http:
        return "responses that are not HTTP"
    is_decoded = True
    try:
        parsed.parse_http("all", HEADER_BYTES, True)
    except OSError:
        parsed, is_decoded = _parse(record), False
        parsed.parse_http("none", HEADER_BYTES, True)
    status = parsed.http_headers.status_code
    if status is None:
        raise BadPageError("the response has no HTTP status line")
    if not 200 <= status < 300:
        return "redirects" if 300 <= status < 400 else "error responses"
    # Common Crawl has looked at the content, which is surer than the server's word.
    media_type = _media_type(
        parsed.headers.get(WarcHeader.WARC_IDENTIFIED_PAYLOAD_TYPE) or parsed.http_content_type
    )
    if media_type and media_type not in _HTML_TYPES:
        return "responses that are not HTML"
    if not parsed.content_length:
        return "empty responses"
    try:
        body = _read(record, parsed, limit) if is_decoded else None
    except OSError:
        body = None
    if body is None:
        body = _mislabelled_body(record, limit)
    if not media_type and not _HTML.match(body):
        return "responses that are not HTML"
    charset = map_encoding_to_html5((parsed.http_charset or "").strip("\"' "), False)
    head = body[:_SNIFFED_BYTES]
    if head.startswith(_UTF16_BOMS):
        charset = "utf-16"
    elif not _MARKUP.match(head) and "16" not in (charset or ""):
        signature = signature_of(head)
        if signature or b"\0" in head:
            what = signature.what if signature else "binary"
            raise BadPageError(f"the page is served as HTML, but is {what}")
    return _page(parsed, media_type or _HTML_TYPES[0], _as_utf8(body, charset))


def _read(record: Record, parsed: WarcRecord, limit: int) -> bytes:
    parts, size = [], 0
    while record.is_whole and size <= limit and (part := parsed.reader.read(1 << 18)):
        parts.append(part)
        size += len(part)
    if size > limit or not record.is_whole:
        raise _too_large(limit)
    return b"".join(parts)


def _too_large(limit: int) -> BadPageError:
    return BadPageError(f"the page is larger than `max_page_bytes`, which is {limit:,}")


def _mislabelled_body(record: Record, limit: int) -> bytes:
    """Some crawlers store a body decoded, and leave the headers that say otherwise."""
    decodings: tuple[_Decoding, ...] = ("transfer", "content", "none")
    for decoding in decodings:
        try:
            parsed = _parse(record)
            parsed.parse_http(decoding, HEADER_BYTES, True)
            body = _read(record, parsed, limit)
            window = _OTHER_WINDOWS.get((parsed.http_headers.get("Content-Encoding") or "").lower())
            if window and not _MARKUP.match(body):
                body = isal_zlib.decompressobj(window).decompress(body, limit + 1)
        except (OSError, IsalError):
            continue
        if len(body) > limit:
            raise _too_large(limit)
        if _MARKUP.match(body):
            return body
    raise BadPageError("the page's Transfer-Encoding or Content-Encoding cannot be undone")


def _as_utf8(body: bytes, charset: str | None) -> bytes:
    # Text in these is valid UTF-8 by chance. In any other it almost never is, whatever it claims.
    if not (charset or "").startswith(("utf-16", "iso2022")) and b"\x1b$B" not in body[:4096]:
        try:
            if not body.isascii():
                body.decode()
            return body.removeprefix(_BOM)
        except UnicodeDecodeError:
            pass
    charset = charset or detect_encoding(body, from_html_meta=True) or "utf-8"
    return bytes_to_str(body, charset, errors="replace", fallback_encodings=()).encode()


def _media_type(content_type: str | None) -> str | None:
    return (content_type or "").partition(";")[0].partition(",")[0].strip().lower() or None


def _page(parsed: WarcRecord, media_type: str | None, content: bytes) -> Page:
    headers = parsed.headers
    url, date = headers.get(WarcHeader.WARC_TARGET_URI), headers.get(WarcHeader.WARC_DATE)
    # Wget puts it in brackets, as the grammar of WARC 1.0 has it.
    if url and url.startswith("<") and url.endswith(">"):
        url = url[1:-1]
    moment = datetime.datetime.fromisoformat(date) if date else None
    return Page(parsed.record_id, url, moment, media_type, content)
