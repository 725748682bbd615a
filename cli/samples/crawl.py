"""A small crawl, with one record in each gzip member as Common Crawl has it."""

from __future__ import annotations

import gzip
import random
import uuid

from recordmill.cli.samples.files import Files
from recordmill.cli.samples.text import page

_NOTICE = "Letters about this story may be sent to editor@example.org, and we answer all of them."


def as_html(text: str) -> str:
    menu = "".join(f'<li><a href="/{name}">{name}</a></li>' for name in ("Home", "News", "Shop"))
    body = "".join(f"<p>{line}</p>" for line in text.splitlines())
    return (
        f"<!DOCTYPE html><html><body><nav><ul>{menu}</ul></nav><article>{body}</article>"
        "<footer>All rights reserved</footer></body></html>"
    )


def response(number: int, url: str, html: bytes, level: int = 9) -> bytes:
    block = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n" + html
    headers = {
        "WARC-Type": "response",
        "WARC-Record-ID": f"<{uuid.UUID(int=number).urn}>",
        "WARC-Date": "2026-01-31T12:00:00Z",
        "WARC-Target-URI": url,
        "WARC-Identified-Payload-Type": "text/html",
        "Content-Type": "application/http; msgtype=response",
        "Content-Length": len(block),
    }
    head = "WARC/1.0\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return gzip.compress(f"{head}\r\n".encode() + block + b"\r\n\r\n", level, mtime=0)


def files(draw: random.Random) -> Files:
    """60 good pages, of which 6 end alike, 5 copies and 2 poor ones. Every 20th is blocked."""
    texts = [page(draw) + f"\n{_NOTICE}" * (number % 10 == 1) for number in range(60)]
    texts += [text.replace(" that ", " the ", 1) for text in texts[2:7]]
    texts += ["Please log in to read the rest of this story.", "Buy the best of them now! " * 40]
    hosts = ["news.example.org" if n % 20 else "ads.spam.example" for n in range(len(texts))]
    records = (
        response(number, f"https://{host}/{number}", as_html(text).encode())
        for number, (host, text) in enumerate(zip(hosts, texts, strict=True))
    )
    return {"pages.warc.gz": b"".join(records), "hosts.txt": b"spam.example\n"}
