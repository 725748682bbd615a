"""One page of HTML: whether it may be parsed, and its main text."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from typing import Literal

from resiliparse.extract.html2text import extract_plain_text

from recordmill.io_connectors.codecs.page_text import UTF16_BOMS, as_utf8, encoding_named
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
    if bytes(page[:2]) in UTF16_BOMS:
        page = memoryview(as_utf8(bytes(page), None))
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
    if is_utf8:
        return str(page, "utf-8-sig")
    said = _CHARSET.search(content_type or "")
    return as_utf8(bytes(page), encoding_named(said[1] if said else None)).decode()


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
