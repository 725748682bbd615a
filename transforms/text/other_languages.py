"""Other languages' common words, and telling their prose from English junk, which lacks both."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import distinct, list_offsets

# Common words of languages in Latin letters. None is a common word of English.
_FUNCTION_WORDS = {
    "af nl": "het een van en dat niet nie zijn voor vir met te op hij zij wat ook aan naar om",
    "ca es gl pt": "de la el que y en los las del se por con un una es su al lo para como "
    "da os em um uma com ao na dos mas els amb les unha",
    "cs hr pl sk sl": "se je na že ze za da od su nie się że jest po jak ale pro ve sa ki ako",
    "da is no sv": "og och det att en som er på til till av af med har den ikke inte að var han",
    "de": "der die das und ist nicht ein eine einen mit von zu den dem auf sich für er sie im",
    "et fi": "ja ei se että oli hän ovat kun mutta myös tai kui ta oma ning see ka sekä jo",
    "eu": "eta da ez du bat ere dira izan zen baina",
    "fr": "le la les de des du et un une est que qui dans pour pas sur au avec il ses ne",
    "ga cy": "agus ar na sé go yn yr ac mae ei",
    "hu": "az és hogy nem egy meg de van volt el már csak",
    "id ms": "yang dan di ke dari ini itu dengan untuk tidak pada ia dalam akan adalah",
    "it la ro": "il di che e la un per non una con del della sono et est ut cum și în cu pe nu",
    "lt lv": "ir kad yra su bet iš un ar par uz ka tai",
    "sq": "të dhe në një për që është nga",
    "sw": "na ya wa kwa ni za katika la kuwa cha",
    "tl": "ang ng sa mga na ay si ito",
    "tr az uz": "ve bir bu için ile da de çok daha gibi ama və va bilan uchun",
}
_IN_OTHER_SCRIPTS = {
    "ar": "في من على إلى الى أن ان عن مع هذا هذه التي الذي ما لا كان أو",
    "be bg mk ru uk": "и в не на с что по к а но из у за от это і й з що до та се да е од со ў",
    "el": "και το η ο να του της την με σε για τα από που είναι των στο",
    "fa": "و در به از که این را با است برای آن یک",
    "he": "של את על לא עם זה הוא כי גם או אם כל היא",
    "hi": "के का की है में और से को पर ने यह एक हैं था लिए",
    "ur": "کے کی میں ہے اور سے کا کو نے پر یہ ایک",
}
_STOP_WORDS = {
    code: words.split()
    for codes, words in (_FUNCTION_WORDS | _IN_OTHER_SCRIPTS).items()
    for code in codes.split()
}
CODE = re.compile(r"([a-z]{2,3})((?:[-_][a-z\d]+)*)", re.IGNORECASE)
ENGLISH, UNKNOWN, OTHER = "en", "", "other"
WITHOUT_FULL_STOPS = ("lo", "th")
_ALIASES = {"eng": ENGLISH, "ind": "id", "nb": "no", "lao": "lo", "tha": "th"}
_WORDS = pa.array(sorted(set(" ".join(_FUNCTION_WORDS.values()).split())))
_LEAST_WORDS, _LEAST_SHARE, _LEAST_ACCENTED_SHARE = 3, 0.04, 0.15
_SAMPLE_CHARACTERS = 4000


def known_as(code: str | None) -> str:
    """The language by whose rules a document of this code is judged."""
    parts = CODE.fullmatch((code or "").strip().lower())
    if not parts or parts[1] in ("und", "zxx", "mul"):
        return UNKNOWN
    language = _ALIASES.get(parts[1], parts[1])
    # Its words are listed in its usual script only.
    has_words = language in _STOP_WORDS and not re.match("[-_][a-z]{4}", parts[2])
    return language if has_words or language in (ENGLISH, *WITHOUT_FULL_STOPS) else OTHER


def stop_words_of(language: str) -> list[str]:
    return _STOP_WORDS.get(language, [])


def in_other_language(texts: pa.Array) -> NDArray[np.bool_]:
    """Whether enough of its first words are those above, or have a letter that is not ASCII."""
    starts = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, _SAMPLE_CHARACTERS))
    lists = pc.utf8_split_whitespace(starts)
    words, offsets = lists.flatten(), list_offsets(lists)
    owners, counts = np.repeat(np.arange(len(texts)), np.diff(offsets)), np.diff(offsets)

    def count(flags: pa.Array) -> NDArray[np.intp]:
        return np.bincount(owners[flags.to_numpy(zero_copy_only=False)], minlength=len(texts))

    numbers = pc.index_in(words, _WORDS)
    pairs = (owners * len(_WORDS) + numbers.fill_null(0).to_numpy())[np.asarray(numbers.is_valid())]
    different = np.bincount(distinct(pairs) // len(_WORDS), minlength=len(texts))
    has_words = (different >= _LEAST_WORDS) & (count(numbers.is_valid()) >= _LEAST_SHARE * counts)
    accented = count(pc.match_substring_regex(words, r"[^\P{L}a-z]"))
    return has_words | (accented >= _LEAST_ACCENTED_SHARE * counts)
