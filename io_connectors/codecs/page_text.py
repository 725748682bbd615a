"""A web page's bytes as UTF-8, whatever it claims to be. This needs the `crawl` extra."""

from __future__ import annotations

import codecs

from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEAD = 512


def encoding_named(charset: str | None) -> str | None:
    """What a browser takes a header's charset for. None if it would not know it."""
    return map_encoding_to_html5((charset or "").strip("\"' "), False)


def is_utf16(page: bytes, encoding: str | None) -> bool:
    """Markup in it has NULs, so a page that has none only claims to be."""
    is_said = (encoding or "").startswith("utf-16")
    return page.startswith(UTF16_BOMS) or (is_said and b"\0" in page[:_HEAD])


def as_utf8(page: bytes, encoding: str | None) -> bytes:
    """UTF-8 comes before the header's `encoding`, since other text is seldom valid by chance."""
    if page.startswith(UTF16_BOMS):
        return page.decode("utf-16", "replace").encode()
    if not is_utf16(page, encoding):
        if (sound := _if_utf8(page.removeprefix(codecs.BOM_UTF8))) is not None:
            return sound
        if encoding is None or encoding.startswith("utf-"):
            encoding = detect_encoding(page, from_html_meta=True)
        if encoding == "utf-8":
            encoding = detect_encoding(page)
    return bytes_to_str(page, encoding or "utf-8", errors="replace", fallback_encodings=()).encode()


def _if_utf8(page: bytes) -> bytes | None:
    if page.isascii():
        # ISO-2022-JP is all ASCII, with escapes.
        return None if b"\x1b" in page else page
    try:
        page.decode()
    except UnicodeDecodeError as invalid:
        text = page.decode(errors="replace")
        beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
        # Crawlers cut long pages anywhere, and sites paste stray bytes into theirs.
        is_cut = invalid.reason == "unexpected end of data"
        return text.encode() if is_cut or 4 * text.count("\ufffd") < beyond_ascii else None
    return page
