"""One page of HTML: whether it may be parsed, its encoding, and its main text."""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Callable
from typing import Literal

from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

from recordmill.transforms.text import _markup

# Past these, the parser's time or memory grows faster than the page.
MOST_ELEMENTS, MOST_ATTRIBUTES, MOST_OPTIONS = 1_000_000, 1000, 20_000
_HEAD = 1024
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_OTHER_FORMATS = (b"%PDF-", b"%!PS", b"{\\rtf", b"\x89PNG", b"GIF8", b"\xff\xd8\xff", b"\x1f\x8b")
_CHARSET = re.compile(r"charset\s*=\s*[\"']?([\w:.-]+)", re.IGNORECASE)


class BadPageError(Exception):
    """Says what is wrong with it."""


def checked_text(page: memoryview, is_utf8: bool, content_type: str | None, max_depth: int) -> str:
    """The page as a string, once it is known to be safe to parse."""
    if bytes(page[:2]) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        page = memoryview(str(page, "utf-16", "replace").encode())
    head = bytes(page[:_HEAD])
    if head.startswith(_OTHER_FORMATS) or len(_BINARY.findall(head)) > 1 + len(head) // 32:
        raise BadPageError("the page is no HTML, but a binary file. Filter it out")
    depth, elements, attributes, options = _markup.measure(page, max_depth, MOST_ELEMENTS)
    if depth > max_depth:
        raise BadPageError(f"the page nests deeper than max_depth ({max_depth:,}). Raise that")
    for count, most, what in (
        (elements, MOST_ELEMENTS, "elements"),
        (attributes, MOST_ATTRIBUTES, "attributes in one tag"),
        (options, MOST_OPTIONS, "options"),
    ):
        if count > most:
            raise BadPageError(f"the page has more than {most:,} {what}. Filter it out")
    return str(page, "utf-8-sig") if is_utf8 else _decoded(bytes(page), content_type)


def _decoded(page: bytes, content_type: str | None) -> str:
    """UTF-8 comes before what a page declares, since no other text is valid UTF-8 by chance."""
    # But for ISO-2022-JP, which is all ASCII.
    if b"\x1b" not in page or not page.isascii():
        try:
            return page.decode("utf-8-sig")
        except UnicodeDecodeError as invalid:
            text = page.decode("utf-8-sig", "replace")
            beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
            # Crawlers cut long pages anywhere, and sites paste stray bytes into theirs.
            is_cut = invalid.reason == "unexpected end of data"
            if is_cut or 4 * text.count("\ufffd") < beyond_ascii:
                return text
    said = _CHARSET.search(content_type or "")
    encoding = map_encoding_to_html5(said[1]) if said else "utf-8"
    if encoding == "utf-8":
        encoding = detect_encoding(page, from_html_meta=True)
    if encoding == "utf-8":
        encoding = detect_encoding(page)
    return bytes_to_str(page, encoding or "utf-8", errors="replace", fallback_encodings=())


def extractor(method: Literal["resiliparse", "trafilatura"]) -> Callable[[str], str]:
    if method == "resiliparse":
        return lambda page: extract_plain_text(
            page, main_content=True, list_bullets=False, alt_texts=False, comments=False
        )
    import trafilatura

    # It logs every empty page as an error.
    logging.getLogger("trafilatura").setLevel(logging.CRITICAL)
    return lambda page: (
        trafilatura.extract(page, favor_precision=True, include_comments=False) or ""
    )
