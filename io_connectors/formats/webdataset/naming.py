"""Keys and extensions, as the names of members hold them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.errors import ConfigError
from recordmill.schema import first_repeat

KEY = "__key__"
Members = dict[str, str] | list[str]
# A dot would end the key. The others would leave the folder, cut the name, or hide the sample.
_ESCAPES = [("%", "%25"), (r"\.", "%2E"), (r"\x00", "%00"), ("^/|/$", "%2F"), ("^__", "%5F_")]


def escaped(keys: pa.Array) -> pa.Array:
    for pattern, escape in _ESCAPES:
        keys = pc.replace_substring_regex(keys, pattern, escape)
    return keys


def unescaped(keys: pa.Array) -> pa.Array:
    for _, escape in reversed(_ESCAPES):
        keys = pc.replace_substring(keys, escape[:3], chr(int(escape[1:3], 16)))
    return keys


def by_extension(members: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    """Each column by its extension, in lower case as readers give it."""
    pairs = members.items() if isinstance(members, Mapping) else [(name, name) for name in members]
    extensions = [extension.lower().lstrip(".") for extension, _ in pairs]
    for extension in extensions:
        if not re.fullmatch(r"(?!__)[^/\0]+", extension):
            reason = f"'{extension}' cannot be an extension. Give another, as in {{txt: caption}}."
            raise ConfigError(reason, key="members")
    if repeated := first_repeat(extensions):
        raise ConfigError(f"two columns would have the extension '{repeated}'.", key="members")
    return dict(zip(extensions, (column for _, column in pairs), strict=True))
