"""The user's table or query, as a subquery whose parameters are numbered."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.errors import ConfigError, suggestion

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)
      | \b[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*`
      | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag) | \w[\w$]* | ::
      | [$?](?P<number>\d+) | (?P<next>\?) | :(?P<name>[^\W\d]\w*) | (?P<end>;)""",
    re.VERBOSE | re.DOTALL,
)
_NAME_PART = re.compile(r'"((?:[^"]|"")+)"|([^.]+)')


@dataclass(frozen=True)
class Selection:
    sql: str
    """What follows `from`."""
    parameters: tuple[Any, ...] = ()
    table: str | None = None


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def of_table(table: str) -> Selection:
    parts = (inner.replace('""', '"') or bare for inner, bare in _NAME_PART.findall(table))
    return Selection(f"{'.'.join(map(quoted, parts))} as s", table=table)


def of_query(query: str, given: Sequence[Any] | Mapping[str, Any], mark: str) -> Selection:
    """`mark` starts a numbered parameter in the database's own spelling."""
    names = list(given) if isinstance(given, Mapping) else []
    values = tuple(given.values() if isinstance(given, Mapping) else given)
    # In PostgreSQL, ? is also an operator.
    numbered = any(token["number"] for token in _TOKEN.finditer(query))
    takes_bare = mark == "?" or (bool(values) and not names and not numbered)
    used: list[int] = []

    def replacement(token: re.Match[str]) -> str:
        if token["comment"]:
            return " "
        if token["name"] and (names or mark == "?"):
            if token["name"] not in names:
                hint = suggestion(token["name"], names)
                raise ConfigError(f"has no '{token['name']}'. {hint}", key="parameters")
            used.append(names.index(token["name"]) + 1)
        elif token["number"] or (token["next"] and takes_bare):
            used.append(int(token["number"] or max(used, default=0) + 1))
        else:
            return token[0]
        return f"{mark}{used[-1]}"

    text = _TOKEN.sub(replacement, query).strip().rstrip("; \n")
    if any(token["end"] for token in _TOKEN.finditer(text)):
        raise ConfigError("should be one statement.", key="query")
    if set(used) != set(range(1, len(values) + 1)):
        reason = f"gives {len(values)} value(s), and the query uses {len(set(used))}"
        raise ConfigError(f"{reason}. Each $1, ? or :name needs one.", key="parameters")
    return Selection(f"({text}) as s", values)
