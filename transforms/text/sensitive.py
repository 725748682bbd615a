"""What personal data and secrets look like. The patterns are RE2's, on the bytes of UTF-8."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import joined_bytes

Kind = Literal["email", "ip", "phone", "card", "key"]
Flags = NDArray[np.bool_]


class Shape(NamedTuple):
    kind: Kind
    candidate: str
    """RE2 cannot look around, so this also takes in what would tell against a match."""
    is_real: Callable[[pa.Array], Flags] | None = None
    before: str = ""
    """What must stand before it, and stays."""


def _match(candidates: pa.Array, pattern: str) -> Flags:
    return np.asarray(pc.match_substring_regex(candidates, pattern))


def _digits(candidates: pa.Array) -> tuple[pa.Array, NDArray[np.int32]]:
    digits = pc.replace_substring_regex(candidates, r"\D+", "")
    return digits, np.asarray(pc.binary_length(digits))


def _is_email(candidates: pa.Array) -> Flags:
    return ~_match(candidates, r"(?i)\.(png|jpe?g|gif|svg|webp|avif|js|css)$")


def _is_ip4(candidates: pa.Array) -> Flags:
    octet = r"(25[0-5]|2[0-4]\d|[01]?\d?\d)"
    is_nobodys = _match(candidates, r"^(0|127|255)\.")
    return _match(candidates, rf"^({octet}\.){{3}}{octet}$") & ~is_nobodys


def _is_ip6(candidates: pa.Array) -> Flags:
    gaps, colons = (np.asarray(pc.count_substring(candidates, mark)) for mark in ("::", ":"))
    return (gaps == 1) | ((gaps == 0) & (colons == 7))


def _is_card(candidates: pa.Array) -> Flags:
    """By its issuer's first digits, and Luhn's check."""
    digits, counts = _digits(candidates)
    padded = pc.utf8_lpad(pc.utf8_slice_codeunits(digits.view(pa.string()), -20), 20, "0")
    table = np.frombuffer(joined_bytes(padded), np.uint8).reshape(-1, 20) - ord("0")
    doubled = 2 * table[:, ::2]
    sums = (doubled // 10 + doubled % 10 + table[:, 1::2]).sum(1)
    is_issued = _match(candidates, r"^([3-6]|2[2-7])[^.]*$")
    return is_issued & (counts >= 14 - _match(digits, "^4")) & (counts <= 19) & (sums % 10 == 0)


def _is_international(candidates: pa.Array) -> Flags:
    counts = _digits(candidates)[1]
    is_amount = _match(candidates, r"^\+\d+\.\d+$|^\+\d{1,3}(\D+000){2,}$")
    return _match(candidates, r"^\+") & (counts >= 8) & (counts <= 15) & ~is_amount


def _is_national(candidates: pa.Array) -> Flags:
    counts = _digits(candidates)[1]
    # A date, or an American postcode.
    is_other = _match(candidates, r"^\d\d[./-]\d\d[./-]\d{4}|^\d\d[/-](19|20)\d\d\D|^\d{5}-\d{4}$")
    return _match(candidates, r"^\(?0[1-9]") & (counts >= 9) & (counts <= 12) & ~is_other


def _is_american(candidates: pa.Array) -> Flags:
    return _digits(candidates)[1] == 10 + _match(candidates, r"^1\D")


def _is_random(candidates: pa.Array) -> Flags:
    return _match(candidates, r"\d") & _match(candidates, "[A-Za-z]")


# Also the spaces that do not break.
_SPACE = r"(?: |\xc2\xa0|\xe2\x80\xaf)"
_GAP = rf"(?:[.-]|{_SPACE})"
# Latin, Greek and Cyrillic. A script without spaces would join the address to its sentence.
_LETTER = r"(?:[A-Za-z]|[\xc3-\xc9\xce-\xd3][\x80-\xbf])"
_BREAK = r"(?:\s|\\[nr])"
_HEADING = r"(?m:^)[1-9](?:\.[1-9]\d?){3}\.? [A-Z][a-z]"
_TOKENS = [
    r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    r"(?:gh[pousr]|github_pat|hf|npm|[sr]k_live|[sr]k_test)_\w{20,}",
    r"(?:glpat|xox[abeprs]|pypi)-[\w-]{20,}",
    r"sk-(?:(?:proj|ant|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{20,})",
    r"AIza[\w-]{35}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
]
# In the order in which they are looked for: a key or a card may hold what looks like a phone.
SHAPES = [
    Shape(
        "key",
        rf"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:{_BREAK}+(?:[\w+/=]{{16,}}|[\w-]+: \S+))*"
        rf"(?:(?:{_BREAK}+[\w+/=]+){{0,2}}{_BREAK}*-----END [A-Z ]*-----)?"
        rf"|\b(?:{'|'.join(_TOKENS)})",
    ),
    Shape(
        "key",
        r"[\w+/=.-]{19,}[\w+/=]",
        _is_random,
        r"(?i:(?:(?:api|access|secret)[_ -]?key|secret|token)[\"']? ?[=:] ?[\"']?|bearer )",
    ),
    Shape(
        "email",
        rf"(?:{_LETTER}|[\d_])(?:'?(?:{_LETTER}|[\w.%+-]))*@(?:(?:{_LETTER}|[\d-])+\.)+"
        rf"(?:xn--[a-z\d]+|{_LETTER}{{2,}})",
        _is_email,
    ),
    Shape(
        "card",
        rf"\b(?:\d{{4}}(?:(?:-|{_SPACE})\d{{4}}){{3}}|\d{{4}}(?:-|{_SPACE})\d{{6}}(?:-|{_SPACE})"
        r"\d{4,5}|(?:\d+\.)?\d{13,19})\b",
        _is_card,
    ),
    Shape("ip", rf"{_HEADING}|(?i)\b(?:(?:version|section) )?\d+(?:\.\d+){{3,}}\b", _is_ip4),
    Shape(
        "ip",
        r"(?i)\b(?:[23][\da-f]{3}|f[cd][\da-f]{2}|fe80)(?:::?[\da-f]{1,4}\b){1,7}(?:::)?",
        _is_ip6,
    ),
    Shape(
        "phone",
        rf"\w?\+[1-9]\d{{0,2}}{_GAP}?(?:\(\d{{1,4}}\){_GAP}?)?\d{{1,14}}(?:{_GAP}\d{{2,8}}){{0,4}}\b",
        _is_international,
    ),
    Shape(
        "phone",
        rf"(?:\b1{_GAP}|\b\d+[.-])?(?:\([2-9]\d\d\){_GAP}?\d{{3}}{_GAP}|\b[2-9]\d\d{_GAP}\d{{3}}[.-])"
        r"\d{4}(?:[.-]\d+)*\b",
        _is_american,
    ),
    Shape(
        "phone",
        rf"(?:\b\d+[.,:/-])*(?:\(0[1-9]\d{{0,3}}\){_SPACE}?\d{{3,8}}|\b0[1-9]\d{{0,3}}(?:/|{_GAP})"
        rf"\d{{2,8}})(?:{_GAP}\d{{2,8}})*\b",
        _is_national,
    ),
]
