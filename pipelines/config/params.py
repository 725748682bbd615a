"""`${name}` in a config's values, with date offsets, formats and ranges."""

from __future__ import annotations

import datetime
import glob
import re
from collections.abc import Callable, Mapping
from typing import Any

from recordmill.errors import ConfigError, suggestion
from recordmill.pipelines.config.document import Key

_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_TERM = r"(\w+)\s*(?:([+-])\s*(\d{1,5})d?)?"
_EXPRESSION = re.compile(rf"\s*{_TERM}\s*(?:\.\.\s*{_TERM})?\s*(?::(.+))?")
_DATE = re.compile(r"\d{4}([-/])\d\d?(\1\d\d?)?([ T][\d:.]+Z?)?")
_MAX_DAYS = 3660

Escape = Callable[[Any, str], str]
"""From a value and the text before it, to that value as it must be written there."""


def declared_in(config: Mapping[str, Any]) -> dict[str, Any]:
    declared = config.get("params") or {}
    if not isinstance(declared, dict):
        raise ConfigError("should map each name to its default.", key="params")
    return declared


def resolve(
    declared: Mapping[str, Any], given: Mapping[str, Any], advice: str = ""
) -> dict[str, Any]:
    """Each parameter's value. A default may refer to the parameters above it, and to `today`."""
    for name in given.keys() - declared.keys():
        raise ConfigError(f"there is no parameter '{name}'. {suggestion(name, declared)}")
    values: dict[str, Any] = {"today": datetime.datetime.now(datetime.UTC).date().isoformat()}
    for name, default in declared.items():
        value = given[name] if name in given else substitute(default, values, (name,))
        if value is None:
            advice = advice or f"Give --set {name}=VALUE."
            raise ConfigError(f"this parameter is required. {advice}", key=name)
        plain = isinstance(value, str | int | float | list | dict)
        values[name] = value if plain else str(value)
    return values


def as_text(value: Any, _: str) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_path(value: Any, before: str) -> str:
    return glob.escape(as_text(value, before))


def as_sql(value: Any, before: str) -> str:
    text, quote = as_text(value, before), None
    for character in before:
        if character == quote or (quote is None and character in "'\""):
            quote = None if quote else character
    if quote:
        return text.replace(quote, 2 * quote)
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|true|false", text):
        return f"({text})" if text.startswith("-") else text
    return "'" + text.replace("'", "''") + "'"


def substitute(value: Any, params: Mapping[str, Any], key: Key, escape: Escape = as_text) -> Any:
    """`value` with its references filled in. A text with a date range becomes a list."""
    if isinstance(value, dict):
        return {
            name: substitute(item, params, (*key, name), escape) for name, item in value.items()
        }
    if isinstance(value, list):
        filled = []
        for number, item in enumerate(value):
            result = substitute(item, params, (*key, number), escape)
            filled += result if isinstance(item, str) and isinstance(result, list) else [result]
        return filled
    try:
        return _fill(value, params, escape) if isinstance(value, str) else value
    except (ValueError, OverflowError) as invalid:
        raise ConfigError(str(invalid), key=key) from None


def names_in(value: Any) -> set[str]:
    """The parameters that a value refers to. It has been through `substitute`."""
    if isinstance(value, dict | list):
        return set().union(*map(names_in, value.values() if isinstance(value, dict) else value))
    references = _REFERENCE.finditer(value) if isinstance(value, str) else ()
    parts = (_EXPRESSION.fullmatch(reference[2]) for reference in references if not reference[1])
    return {name for part in parts if part for name in (part[1], part[4]) if name}


def _fill(text: str, params: Mapping[str, Any], escape: Escape) -> Any:
    if (whole := _REFERENCE.fullmatch(text)) and not whole[1]:
        value = _evaluate(whole[2], params)
        # As an expression, a date would be two subtractions.
        is_date = escape is as_sql and isinstance(value, str) and _DATE.fullmatch(value)
        return as_sql(value, "") if is_date else value
    results, end, ranged = [""], 0, False
    for reference in _REFERENCE.finditer(text):
        results = [result + text[end : reference.start()] for result in results]
        end = reference.end()
        if reference[1]:
            results = [result + reference[0][1:] for result in results]
            continue
        value = _evaluate(reference[2], params)
        values = value if isinstance(value, list) else [value] * len(results)
        if isinstance(value, list) and not ranged:
            results, ranged = results * len(values), True
        if len(values) != len(results):
            raise ValueError("ranges in one value run side by side, so they must be equally long.")
        results = [r + escape(v, r) for r, v in zip(results, values, strict=True)]
    results = [result + text[end:] for result in results]
    return results if ranged else results[0]


def _evaluate(expression: str, params: Mapping[str, Any]) -> Any:
    parts = _EXPRESSION.fullmatch(expression)
    if parts is None:
        raise ValueError(
            f"${{{expression}}} should be like ${{day}}, ${{day-1}}, ${{day-6..day}} "
            "or ${day:%Y/%m/%d}. Write $${ for a plain ${."
        )
    name, sign, days, last_name, last_sign, last_days, spelling = parts.groups()
    for one in filter(None, (name, last_name)):
        if one not in params:
            raise ValueError(f"there is no parameter '{one}'. {suggestion(one, params)}")
    if not (days or last_name or spelling):
        return params[name]
    first = _date(name, params[name], sign, days)
    spelling = spelling or ("%Y-%m-%d" if "-" in str(params[name]) else "%Y%m%d")
    if not last_name:
        return first.strftime(spelling)
    length = (_date(last_name, params[last_name], last_sign, last_days) - first).days + 1
    if not 0 < length <= _MAX_DAYS:
        raise ValueError(f"${{{expression}}} must run forward, over at most {_MAX_DAYS} days.")
    return [(first + datetime.timedelta(day)).strftime(spelling) for day in range(length)]


def _date(name: str, value: Any, sign: str | None, days: str | None) -> datetime.date:
    try:
        date = datetime.datetime.fromisoformat(str(value)).date()
    except ValueError:
        raise ValueError(f"the parameter '{name}' should be a date such as 2026-01-31.") from None
    return date + datetime.timedelta(int(f"{sign or ''}{days or 0}"))
