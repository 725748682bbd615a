"""Columns to and from text. Text that is made here is always a `large_string` array."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import list_offsets
from recordmill.io_connectors.codecs import _base64
from recordmill.schema import TIMESTAMP

TEXT = pa.large_string()


def literal(text: str | None) -> pa.Scalar:
    return pa.scalar(text, TEXT)


def joined(*parts: Any, separator: str = "") -> pa.Array:
    """Joins texts and columns row by row. A null part makes the row null."""
    columns = [literal(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*columns, literal(separator))


def has_text(kind: pa.DataType) -> bool:
    """Whether `scalar_text` takes this standard type."""
    types = pa.types
    checks = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    others = (types.is_string, types.is_binary, types.is_null, types.is_date, types.is_timestamp)
    return any(check(kind) for check in checks + others)


def scalar_text(values: pa.Array) -> pa.Array:
    """Text that reads back as the same value: bytes in base64, dates and times in ISO form."""
    kind = values.type
    if pa.types.is_binary(kind):
        return _base64.encode(values, url_safe=False)
    if pa.types.is_timestamp(kind):
        # Without its zone a timestamp prints as UTC, and needs no time zone database.
        text = values.cast(TIMESTAMP).view(pa.timestamp("us")).cast(TEXT)
        text = pc.replace_substring(pc.replace_substring(text, ".000000", ""), " ", "T")
        return joined(text, "Z")
    text = values.cast(TEXT)
    if pa.types.is_floating(kind):
        # Arrow prints 1.0 as 1, which would read back as an integer.
        bare = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.if_else(bare, joined(text, ".0"), text) if bare.true_count else text
    return text


def parse_timestamps(texts: pa.Array) -> pa.Array:
    """ISO times, in UTC unless they have an offset. Arrow wants one on all values or on none."""
    zoned = pc.match_substring_regex(texts, r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$")
    naive = pc.if_else(zoned, None, texts).cast(pa.timestamp("us")).cast(TIMESTAMP)
    return pc.coalesce(naive, pc.if_else(zoned, texts, None).cast(TIMESTAMP))


def joined_items(lists: pa.Array, items: pa.Array, separator: str) -> pa.Array:
    """Joins each list's texts. `items` has one for each value of `lists.flatten()`."""
    texts = pa.LargeListArray.from_arrays(list_offsets(lists), items, mask=lists.is_null())
    return pc.binary_join(texts, literal(separator))


def may_hold(text: pa.Array, characters: str) -> bool:
    """A quick look at all the bytes at once, to spare most columns a search cell by cell."""
    _, offsets, data = text.buffers()
    if not len(text) or not data:
        return False
    first, last = np.frombuffer(offsets, np.int64)[[text.offset, text.offset + len(text)]]
    content = data[int(first) : int(last)].to_pybytes()
    return any(character.encode() in content for character in characters)
