"""Keeping secrets out of options, which are pickled, and out of messages."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

import pydantic

from recordmill.errors import ConfigError, RecordmillError, StorageError
from recordmill.io_connectors.storage.retries import is_transient

FROM_ENVIRONMENT = "env:"
_SECRET_NAME = re.compile(
    r"(secret|password|passwd|token|credentials?|sas|authorization|connection.string|key|key.id)$",
    re.IGNORECASE,
)
_SECRET_IN_URL = re.compile(
    r"(?<=://)[^/@\s:]*:[^/@\s]+(?=@)|(?<=[?&;])\w*(password|secret|token|sig|signature)=[^&\s]+",
    re.IGNORECASE,
)
# Hiding a shorter text would garble the message, and show what the text is.
_SHORTEST_HIDDEN = 4


def holds_secret(url: str) -> bool:
    return bool(_SECRET_IN_URL.search(url))


def without(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= _SHORTEST_HIDDEN:
            text = text.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    return _SECRET_IN_URL.sub("***", text)


def _without_secrets(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    properties = {}
    for key, value in given.items():
        if isinstance(value, Mapping | list) or value is None:
            raise ValueError(f"'{key}' should be a text, a number, true or false")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        is_secret = _SECRET_NAME.search(str(key)) or holds_secret(text)
        if is_secret and not text.startswith(FROM_ENVIRONMENT):
            raise ValueError(
                f"'{key}' holds a secret, and options are sent to every worker. Put the value in "
                f"an environment variable there and here, and write {key}: env:THE_VARIABLE"
            )
        properties[str(key)] = text
    return properties


Properties = Annotated[
    dict[str, str],
    pydantic.BeforeValidator(_without_secrets, json_schema_input_type=dict[str, str | int | bool]),
]


def variable(key: str, text: str, within: str | tuple[()] = ()) -> str:
    """The value of `key: env:NAME` in this process. An error points to the option `within`."""
    name = text.removeprefix(FROM_ENVIRONMENT)
    if name not in os.environ:
        reason = f"'{key}' needs the environment variable {name}, which is unset."
        raise ConfigError(reason, key=within)
    return os.environ[name]


def resolved(properties: Mapping[str, str]) -> dict[str, str]:
    """The properties with each `env:NAME` replaced by that variable, in this process."""
    return {
        key: variable(key, text) if text.startswith(FROM_ENVIRONMENT) else text
        for key, text in properties.items()
    }


@contextlib.contextmanager
def reporting(action: str, table: str, properties: Iterable[str] = ()) -> Iterator[None]:
    """Turns a client's failure into a `StorageError` that shows no secret.

    `properties` are the values of the options that the client was given.
    """
    try:
        yield
    except RecordmillError:
        raise
    except Exception as failure:
        names = {text.removeprefix(FROM_ENVIRONMENT) for text in properties}
        hidden = (v for name, v in os.environ.items() if name in names or _SECRET_NAME.search(name))
        text = " ".join(without(str(failure) or type(failure).__name__, hidden).split())[:500]
        # The cause is left off because a traceback would print it as it is.
        error = StorageError(f"cannot {action} {table}: {text}")
        error.is_resumable = is_transient(failure)
        raise error from None
