"""What kind each character is, and what it is compared as.

The facts come from Arrow and not from `unicodedata`, whose Unicode version follows Python's.
"""

from __future__ import annotations

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Above these planes there are only tags and private characters.
_KNOWN = 0x40000
_QUOTES = "'\"`´\\p{Pi}\\p{Pf}‚„「」『』（）〔〕【】《》〈〉⟦⟧"
_EDGES = _QUOTES + r"…,:;!?¿؟¡()\[\]{}<>_#*&。？！，、；：～·।،۔؛٪—–\p{So}"
# In the order of the flags in _characters.pxi.
_CLASSES = {
    "space": r"\p{Z}\t-\r\x1c-\x1f\x{85}",
    "line break": r"\n-\r\x1c-\x1e\x{85}\x{2028}\x{2029}",
    "letter": r"\p{L}",
    "lower": r"\p{Ll}\p{Lo}\p{Lm}\p{M}",
    "upper": r"\p{Lu}\p{Lt}\p{Lo}",
    "digit": "0-9",
    "punctuation": r"\p{P}",
    "symbol": r"\p{P}\p{Cc}!-/:-@\[-`{-~´～",
    "quote": _QUOTES,
    "opens": _EDGES + r"§%=\p{Sc}",
    "closes": _EDGES,
    "icon": r"\p{So}",
    "currency": r"\p{Sc}",
    "ends a sentence": ".!?։؝؞؟۔܀܁܂।॥၊။።፧፨។៕‼‽⁇⁈⁉。｡！．？﹒﹖﹗",
    "dense": r"\p{Han}\p{Hiragana}\p{Katakana}ー",
    "unspaced": r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}",
}
_IGNORED, _SEPARATOR, _OPERATOR = 0, 1, 2


def _all_in_one() -> str:
    points = np.arange(_KNOWN, dtype=np.uint32)
    points[0xD800:0xE000] = 0xFFFD
    return points.tobytes().decode("utf-32-le")


def _points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _among(text: str, members: str) -> str:
    return str(pc.replace_substring_regex(pa.scalar(text), f"[^{members}]+", "").as_py())


@functools.cache
def classes() -> NDArray[np.uint16]:
    characters, flags = _all_in_one(), np.zeros(_KNOWN, np.uint16)
    for bit, (name, members) in enumerate(_CLASSES.items()):
        found = _among(characters, members)
        found = _among(found, r"\p{L}\p{M}") if name in ("dense", "unspaced") else found
        flags[_points(found)] |= np.uint16(1 << bit)
    return flags


@functools.cache
def folds() -> NDArray[np.uint32]:
    """Each letter and digit without its case, accent and width. Anything else parts words."""
    characters = _all_in_one()
    in_words = _among(characters, r"\p{L}\p{M}\p{N}")
    each = pa.array(list(in_words))
    bare = pc.replace_substring_regex(pc.utf8_normalize(each, "NFKD"), "[\u0300-\u036f]", "")
    single = pc.if_else(pc.equal(pc.utf8_length(bare), 1), bare, each)
    # Going through upper case joins the two lower forms of sigma.
    folded = pc.utf8_lower(pc.utf8_upper(single))
    points = np.full(_KNOWN, _SEPARATOR, np.uint32)
    points[_points(in_words)] = _points("".join(folded.to_pylist()))
    points[_points(_among(characters, "'’ʼ\u0300-\u036f\ufe00-\ufe0f\\p{Cf}"))] = _IGNORED
    return points


@functools.cache
def folds_with_operators() -> NDArray[np.uint32]:
    """For decomposed text, in which an operator between two operands is a word."""
    points = folds().copy()
    points[_points("+*/<>=^×÷")] = _OPERATOR
    # The voicing marks of kana, which would part a run of that script.
    points[_points("\u3099\u309a")] = _IGNORED
    return points
