"""WARC records spelt out by hand, and the pages that warcio finds in a file."""

import gzip

from warcio.archiveiterator import ArchiveIterator

DATE = "2024-03-01T10:20:30Z"
PACKERS = {
    "plain": b"".join,
    "members": lambda records: b"".join(gzip.compress(one, 1, mtime=0) for one in records),
    # Uncompressed deflate blocks show an inner file's members as they are.
    "stored": lambda records: b"".join(gzip.compress(one, 0, mtime=0) for one in records),
    "whole": lambda records: gzip.compress(b"".join(records), 1, mtime=0),
}


def record(block, kind="response", name="a", *headers):
    media = "text/plain" if kind == "conversion" else f"application/http; msgtype={kind}"
    lines = [
        "WARC/1.0",
        f"WARC-Type: {kind}",
        f"WARC-Record-ID: <urn:page:{name}>",
        f"WARC-Target-URI: https://pier.example/{name}",
        f"WARC-Date: {DATE}",
        f"Content-Type: {media}",
        *headers,
        f"Content-Length: {len(block)}",
    ]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + block + b"\r\n\r\n"


def response(body, name="a", *headers, media="text/html", status=200, warc=()):
    lines = [f"HTTP/1.1 {status} Said", *([f"Content-Type: {media}"] if media else []), *headers]
    return record("\r\n".join(lines).encode() + b"\r\n\r\n" + body, "response", name, *warc)


def chunked(body, size=7):
    parts = [body[at : at + size] for at in range(0, len(body), size)]
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])


def pages_by_warcio(stream):
    """Id, URL, body, and number among all records."""
    return [
        (
            one.rec_headers["WARC-Record-ID"],
            one.rec_headers["WARC-Target-URI"],
            one.content_stream().read().decode(),
            number,
        )
        for number, one in enumerate(ArchiveIterator(stream), 1)
        if one.rec_type == "response"
        and one.http_headers.get_statuscode() == "200"
        and one.http_headers["Content-Type"] == "text/html"
    ]
