"""The hosts of URLs, in the one spelling by which they are compared."""

from __future__ import annotations

import contextlib
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

# As browsers do, it takes `\` for `/`, and the last `@` for the end of the user's name.
_URL = (
    r"(?is)^[\s<]*(?:(?:https?|ftp|wss?):[/\\]*|(?:[a-z][a-z0-9+.-]*:)?[/\\]{2,})?"
    r"(?:[^/\\?#]*@)?(?P<host>\[[^\]/]*\]|[^/\\?#:\s>]*)"
)
_LONGEST_HOST = 253


def hosts_of(urls: pa.Array) -> pa.Array:
    """In lower case and Punycode, without user, port or outer dots. Empty if there is none."""
    # A longer name exists nowhere, but its parents may.
    hosts = pc.extract_regex(urls.fill_null(""), _URL).field("host")
    hosts = pc.utf8_slice_codeunits(hosts, -4 * _LONGEST_HOST)
    is_unusual = pc.match_substring_regex(hosts, r"[^\x00-\x7f]|%")
    if pc.any(is_unusual).as_py():
        unusual = hosts.filter(is_unusual).dictionary_encode()
        spelt = pa.array(map(_in_ascii, unusual.dictionary.to_pylist()), pa.string())
        hosts = pc.replace_with_mask(hosts, is_unusual, spelt.take(unusual.indices))
    return pc.utf8_trim(pc.ascii_lower(hosts), ".")


def parents_of(hosts: pa.Array) -> pa.Array:
    """Each without its first label."""
    return pc.replace_substring_regex(hosts, r"^[^.]*\.*", "", max_replacements=1)


def _in_ascii(host: str) -> str:
    import idna

    host = unquote(host)
    # `idna.encode` refuses names that browsers open, such as those with emoji.
    with contextlib.suppress(idna.IDNAError):
        host = idna.uts46_remap(host, std3_rules=False)
    return ".".join(
        label if label.isascii() else "xn--" + label.encode("punycode").decode()
        for label in host.split(".")
    )
