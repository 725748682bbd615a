"""Secrets among the arguments of the user's function, which it is given from the environment."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from recordmill.errors import ConfigError, RecordmillError
from recordmill.io_connectors.tables.secrets import (
    FROM_ENVIRONMENT,
    holds_secret,
    variable,
    without,
)

_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|authorization|(^|_)(salt|pepper|pwd|auth|key|token)$"
    r"|(api|access|private|hmac|hash|signing|encryption|auth)(key|token)"
)
_HARMLESS_NAME = re.compile(
    r"(bos|eos|pad|unk|sep|cls|mask|start|end|stop|special|image)_token$"
    r"|(sort|group|join|primary|partition|text|label|input|output|id|column|field)_key$"
)


def is_secret_name(name: str) -> bool:
    name = name.lower().replace("-", "_")
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


@contextlib.contextmanager
def resolved(arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the arguments with each `env:NAME` filled in. An error then shows no such value."""
    secrets = _variables(arguments)
    try:
        yield _mapped(arguments, lambda _, text: secrets.get(text, text))
    except Exception as failure:
        if not secrets:
            raise
        text = without(f"{type(failure).__name__}: {failure}", secrets.values())
        raise RecordmillError(f"the function failed: {text}") from None


def hashes(arguments: Mapping[str, Any]) -> dict[str, str]:
    """A hash of each secret, for the fingerprint. It is scrypt, since a manifest stores it."""
    return {
        name: hashlib.scrypt(os.fsencode(value), salt=name.encode(), n=2**14, r=8, p=1).hex()
        for name, value in _variables(arguments).items()
    }


def refuse_literal(arguments: Mapping[str, Any], columns: Collection[str]) -> None:
    """Raises for a secret that is written out in arguments which a dataset would store."""

    def check(key: str, text: str) -> None:
        is_secret = holds_secret(text) or (is_secret_name(key) and text not in columns)
        if is_secret and text and not text.startswith(FROM_ENVIRONMENT):
            raise ConfigError(
                f"the argument '{key}' looks like a secret, and the dataset would store it. Put "
                f"the value in an environment variable, and write {key}: env:THE_VARIABLE",
                key="serve_from",
            )

    _mapped(arguments, lambda key, value: check(key, str(value)), kinds=(str, int, float))


def _variables(arguments: Mapping[str, Any]) -> dict[str, str]:
    values = {}

    def look_up(key: str, text: str) -> None:
        if text.startswith(FROM_ENVIRONMENT):
            values[text] = variable(key, text, within="arguments")

    _mapped(arguments, look_up)
    return values


def _mapped(
    value: Any, change: Callable[[str, Any], Any], key: str = "", kinds: tuple[type, ...] = (str,)
) -> Any:
    """Calls `change` with each text within the value, and the key that it stands under."""
    if type(value) is dict:
        return {name: _mapped(item, change, str(name), kinds) for name, item in value.items()}
    if type(value) is list:
        return [_mapped(item, change, key, kinds) for item in value]
    return change(key, value) if type(value) in kinds else value
