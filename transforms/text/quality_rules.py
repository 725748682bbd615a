"""The published sets of quality rules, and their settings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recordmill.errors import ConfigError, suggestion

RuleSet = Literal["gopher", "gopher_repetition", "c4", "fineweb"]


class Rule(NamedTuple):
    name: str
    """It starts with `min` or `max`, and is both a setting and a reason."""
    limit: float
    measure: int
    """Its column in what the kernel gives."""
    needs_spaces: bool = False
    """Whether it says nothing about a script without spaces."""

    def is_broken(self, measures: NDArray[np.float64], limit: float) -> NDArray[np.bool_]:
        own = measures[:, self.measure]
        return own < limit if self.name.startswith("min") else own > limit


def _in_turn(**limits: float) -> list[Rule]:
    return [Rule(name, limit, measure) for measure, (name, limit) in enumerate(limits.items())]


RULES: dict[str, list[Rule]] = {
    "gopher": [
        Rule("min_words", 50, 0),
        Rule("max_words", 100_000, 0),
        Rule("min_mean_word_length", 3, 1, needs_spaces=True),
        Rule("max_mean_word_length", 10, 1, needs_spaces=True),
        Rule("max_hashes_per_word", 0.1, 2),
        Rule("max_ellipses_per_word", 0.1, 3),
        Rule("max_bullet_lines", 0.9, 4),
        Rule("max_ellipsis_lines", 0.3, 5),
        Rule("min_words_with_letters", 0.8, 6, needs_spaces=True),
        Rule("min_stop_words", 2, 7, needs_spaces=True),
    ],
    "gopher_repetition": _in_turn(
        max_repeated_paragraphs=0.3,
        max_repeated_paragraph_chars=0.2,
        max_repeated_lines=0.3,
        max_repeated_line_chars=0.2,
        **{f"max_top_{n}_gram": (24 - 2 * n) / 100 for n in range(2, 5)},
        **{f"max_repeated_{n}_grams": (20 - n) / 100 for n in range(5, 11)},
    ),
    "c4": _in_turn(max_lorem_ipsum_lines=0, max_curly_bracket_lines=0, min_sentences=5),
    "fineweb": _in_turn(
        min_punctuated_lines=0.12,
        max_short_lines=0.67,
        max_copied_line_chars=0.01,
        max_newlines_per_word=0.3,
    ),
}
IN_OTHER_LANGUAGES = {"min_mean_word_length": 2, "max_mean_word_length": 15, "min_stop_words": 0}
ON_FULL_STOPS = {"min_sentences": 0, "min_punctuated_lines": 0}
_OTHER_SETTINGS: dict[str, dict[str, Any]] = {
    "gopher": {"stop_words": ["the", "be", "to", "of", "and", "that", "have", "with"]},
    "c4": {
        "min_line_words": 3,
        "max_word_length": 1000,
        "remove_citations": True,
        "require_end_punctuation": True,
        "remove_javascript_lines": True,
        "remove_policy_lines": True,
    },
    "fineweb": {"short_line_length": 30},
}
# A document takes up to 15 times its size while it is measured.
MAX_BYTES = 16 << 20


def settings_of(sets: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of these sets. A limit that is switched off becomes one that nothing breaks."""
    settings: dict[str, Any] = {"max_bytes": MAX_BYTES}
    for name in sets:
        settings |= _defaults(name)
    if "c4" in sets and "fineweb" in sets:
        # FineWeb has a rule of its own in place of this one.
        settings["require_end_punctuation"] = False
    for key, value in given.items():
        if key not in settings:
            owner = next((name for name in RULES if key in _defaults(name)), None)
            hint = f"It belongs to {owner}." if owner else suggestion(key, settings)
            raise ConfigError(f"`rules` has no such setting. {hint}", key=("set", key))
        settings[key] = _checked(key, value, settings[key])
    return settings


def _defaults(name: str) -> dict[str, Any]:
    return {rule.name: rule.limit for rule in RULES[name]} | _OTHER_SETTINGS.get(name, {})


def _checked(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, bool | list):
        if isinstance(value, type(default)):
            return value
        wanted = "true or false" if isinstance(default, bool) else "a list of words"
    elif value is None or value is False:
        return math.inf if key.startswith("max") else -math.inf
    elif isinstance(value, bool | list) or not value >= 0:
        wanted = "a number from 0, or null to switch the rule off"
    elif isinstance(default, float) and value > 1 and not key.endswith("per_word"):
        wanted = "a share from 0 to 1"
    else:
        return value
    raise ConfigError(f"should be {wanted}.", key=("set", key))
