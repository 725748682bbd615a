"""From a record to a page: which responses are pages, and their bodies as UTF-8."""

from __future__ import annotations

import datetime
import io
import re
from typing import Literal, NamedTuple

from fastwarc.warc import WarcHeader, WarcRecord
from isal import isal_zlib

from recordmill.io_connectors.codecs.page_text import as_utf8, encoding_named, is_utf16
from recordmill.io_connectors.formats.warc.framing import HEADER_BYTES, IsalError, Record
from recordmill.io_connectors.storage.signatures import signature_of

_Decoding = Literal["all", "transfer", "content", "none"]
_HTML_TYPES = ("text/html", "application/xhtml+xml")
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
            text = _read(record, parsed, limit).decode("utf-8-sig", "replace")
            return _page(parsed, media_type, text.encode())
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
    encoding, head = encoding_named(parsed.http_charset), body[:_SNIFFED_BYTES]
    if not (_MARKUP.match(head) or is_utf16(head, encoding)):
        signature = signature_of(head)
        if signature or b"\0" in head:
            what = signature.what if signature else "binary"
            raise BadPageError(f"the page is served as HTML, but is {what}")
    return _page(parsed, media_type or _HTML_TYPES[0], as_utf8(body, encoding))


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
