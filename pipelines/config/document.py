"""A YAML file as plain values, with the line of every key."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from recordmill.errors import ConfigError

Key = tuple[str | int, ...]
_LIMITS = {"BYTES": 1 << 20, "DEPTH": 32, "VALUES": 200_000}


@dataclass(frozen=True)
class Document:
    content: Any
    file: str | None = None
    lines: dict[Key, int] = field(default_factory=dict)

    @contextlib.contextmanager
    def locating(self, *within: str | int) -> Iterator[None]:
        """Gives a `ConfigError` about a key below `within` its file and line."""
        try:
            yield
        except ConfigError as error:
            if error.file is None:
                key = (*within, *error.key)
                prefixes = (key[:length] for length in range(len(key), 0, -1))
                error.line = next((self.lines[k] for k in prefixes if k in self.lines), None)
                error.file = self.file
            raise


def _limit(name: str) -> int:
    given = os.environ.get(f"RECORDMILL_MAX_CONFIG_{name}", "")
    return int(given) if given.isdecimal() else _LIMITS[name]


def _over_limit(name: str, file: str | None) -> ConfigError:
    return ConfigError(
        f"the config exceeds the limit on its {name.lower()} ({_limit(name):,}). "
        f"If it really is a config, raise RECORDMILL_MAX_CONFIG_{name}.",
        file=file,
    )


def read_document(path: str) -> Document:
    from recordmill.io_connectors import storage
    from recordmill.options import absolute

    return parse_document(storage.read_bytes(absolute(path), 0, _limit("BYTES") + 1), path)


def parse_document(content: bytes, file: str | None = None) -> Document:
    from ruamel.yaml import YAML
    from ruamel.yaml.composer import MaxDepthExceededError
    from ruamel.yaml.error import YAMLError

    if len(content) > _limit("BYTES"):
        raise _over_limit("BYTES", file)
    parser = YAML(typ="safe", pure=True)
    parser.max_depth = _limit("DEPTH")
    try:
        root = parser.compose(content)
    except (MaxDepthExceededError, RecursionError):
        raise _over_limit("DEPTH", file) from None
    except YAMLError as invalid:
        mark = getattr(invalid, "problem_mark", None)
        problem = getattr(invalid, "problem", None)
        if problem is None:
            raise ConfigError("this is not UTF-8 text. Save it as UTF-8.", file=file) from None
        advice = " Indent with spaces, not tabs." if "\\t" in problem else ""
        if "\xa0".encode() in content:
            advice += " The file has no-break spaces, which YAML does not take for spaces."
        if mark and (bare := _bare_reference(content, mark.line)):
            advice += f' Inside {{...}} or [...], put a value with ${{...}} in quotes: "{bare}".'
        reason = f"this is not valid YAML: {problem}.{advice}"
        raise ConfigError(reason, file=file, line=mark and mark.line + 1) from None
    converter = _Converter(file)
    return Document(root and converter.value(root, ()), file, converter.lines)


def _bare_reference(content: bytes, line: int) -> str | None:
    """An unquoted value on that line that holds `${...}`, whose braces YAML takes for its own."""
    text = b"".join(content.splitlines()[line : line + 1]).decode(errors="replace")
    unquoted = re.sub(r"""(?<=[\s\[{,])("[^"]*"|'[^']*')(?=\s*[,\]}])""", "", text)
    found = re.search(
        r"(?:: +|[\[,] *|^ *)((?:(?:(?!: )[^,\[\]{}])*\$\{[^{}]*\})+[^,\]}]*)", unquoted
    )
    return found[1].strip() if found else None


class _Converter:
    """Walks the nodes itself, which keeps the lines and bounds what aliases can expand to."""

    def __init__(self, file: str | None) -> None:
        self.lines: dict[Key, int] = {}
        self._file = file
        self._values_left = _limit("VALUES")
        self._max_depth = _limit("DEPTH")

    def value(self, node: Any, key: Key, depth: int = 0) -> Any:
        self._values_left -= 1
        if self._values_left < 0 or depth > self._max_depth:
            raise _over_limit("VALUES" if self._values_left < 0 else "DEPTH", self._file)
        self.lines.setdefault(key, node.start_mark.line + 1)
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python" in str(node.tag):
            raise self._error(node, f"the tag {node.tag} is not supported. Quote the value.")
        if node.id == "scalar":
            return _scalar(str(node.tag).rpartition(":")[2], node.value)
        if node.id == "sequence":
            return [self.value(item, (*key, n), depth + 1) for n, item in enumerate(node.value)]
        return self._mapping(node, key, depth + 1)

    def _mapping(self, node: Any, key: Key, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name, value in node.value:
            if name.id != "scalar":
                raise self._error(name, "a key should be a name. Quote a value that holds ${...}.")
            if name.value in own:
                raise self._error(name, f"the key '{name.value}' is given twice.")
            if str(name.tag).endswith(":merge"):
                for base in value.value if value.id == "sequence" else [value]:
                    if base.id != "mapping":
                        raise self._error(name, "<< merges mappings only.")
                    merged = self.value(base, key, depth) | merged
            else:
                self.lines[*key, name.value] = name.start_mark.line + 1
                own[name.value] = self.value(value, (*key, name.value), depth)
        return merged | own

    def _error(self, node: Any, reason: str) -> ConfigError:
        return ConfigError(reason, file=self._file, line=node.start_mark.line + 1)


def _scalar(kind: str, text: str) -> Any:
    # Dates and numbers such as 007 stay text. An option that wants a number converts them.
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind == "int" and re.fullmatch(r"0|-?[1-9][0-9_]{0,30}", text):
        return int(text.replace("_", ""))
    if kind == "float":
        with contextlib.suppress(ValueError):
            return float(re.sub(r"\.(?=[iInN])", "", text))
    return text
