"""Keeping what a catalog vends out of messages. It is in no variable, so it must be remembered."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from recordmill.errors import RecordmillError

# Azure's names go on with the account, as in `adls.sas-token.<account>`.
_SECRET_NAME = re.compile(r"secret|password|credential|connection.string|(token|key|key.id)(\.|$)")
_SHORTEST_SECRET = 8
# A signer's headers never pass through us, but a store repeats them when it refuses.
_SIGNATURE = re.compile(r"(?<=Credential=)[^\s,]+|(?<=Signature=)[^\s,]+")
_granted: collections.deque[str] = collections.deque(maxlen=1024)


def note_secrets(properties: Mapping[str, Any]) -> None:
    for name, value in properties.items():
        if isinstance(value, str) and len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            _granted.append(value)


@contextlib.contextmanager
def hiding_grants() -> Iterator[None]:
    try:
        yield
    except RecordmillError:
        raise
    except pydantic.ValidationError as failure:
        # Its own text quotes the reply, credentials and all.
        first = failure.errors()[0]
        location = ".".join(map(str, first["loc"])) or "all of it"
        raise OSError(f"its {failure.title} is not valid ({location}: {first['msg']})") from None
    except Exception as failure:
        text = str(failure) or type(failure).__name__
        for secret in sorted(set(_granted.copy()), key=len, reverse=True):
            text = text.replace(secret, "***")
        raise OSError(_SIGNATURE.sub("***", text)) from None
