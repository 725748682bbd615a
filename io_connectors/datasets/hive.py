"""Folders named `key=value`, as Hive spells them."""

from __future__ import annotations

import functools
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.errors import ConfigError, DataError
from recordmill.schema import first_repeat, require_column, type_name

Partition = tuple[tuple[str, str | None], ...]
NULL_TEXT = "__HIVE_DEFAULT_PARTITION__"
_ESCAPED = re.compile(r"""[\x00-\x1f"#%'*/:=?\\\x7f{\[\]^]""")
# Months, days and hours are padded to two digits. Longer codes, such as 01234, keep their zeros.
_WHOLE_NUMBER = re.compile(r"0[0-9]?|-?[1-9][0-9]{0,17}")
_MAX_NAME_BYTES = 255


def is_partition_folder(name: str) -> bool:
    return "=" in name[1:]


def above_partitions(folder: str) -> str:
    """The folder, less the `key=value` names at its end."""
    while is_partition_folder(folder.rpartition("/")[2]):
        folder = folder.rpartition("/")[0]
    return folder


def partition_in(path: str) -> Partition:
    """The keys and values of the folders in a file's relative path."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return tuple(
        (urllib.parse.unquote(key), None if value == NULL_TEXT else urllib.parse.unquote(value))
        for key, equals, value in pairs
        if key and equals
    )


def guess_types(partitions: Iterable[Partition]) -> dict[str, pa.DataType]:
    values: dict[str, set[str]] = {}
    for partition in dict.fromkeys(partitions):
        for key, value in partition:
            values.setdefault(key, set()).update([] if value is None else [value])
    return {key: pa.int64() if _are_numbers(seen) else pa.string() for key, seen in values.items()}


def _are_numbers(texts: set[str]) -> bool:
    # Where only some have a leading zero, it is no padding.
    is_mixed = {len(text) for text in texts if re.fullmatch("0?[0-9]", text)} == {1, 2}
    return bool(texts) and all(map(_WHOLE_NUMBER.fullmatch, texts)) and not is_mixed


def as_columns(partitions: Sequence[Partition], schema: pa.Schema) -> pa.RecordBatch:
    """One row for each partition."""
    columns = [
        _typed([dict(partition).get(field.name) for partition in partitions], field.type)
        for field in schema
    ]
    return pa.record_batch(columns, names=schema.names)


@functools.lru_cache(maxsize=256)
def value_of(text: str | None, kind: pa.DataType) -> pa.Scalar:
    """Raises Arrow's errors for a text that does not spell this type."""
    return _typed([text], kind)[0]


def _typed(texts: Sequence[str | None], kind: pa.DataType) -> pa.Array:
    values = pa.array(texts, pa.string())
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        values = pc.replace_substring_regex(values, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    if pa.types.is_timestamp(kind):
        # A time with no offset is in UTC, which Arrow wants to be told.
        values = pc.replace_substring_regex(values, r"^([-\d]{10})$", r"\1T00")
        values = pc.replace_substring_regex(values, r"^([-\d]{10}[ T][\d:.]+)$", r"\1Z")
    return values.cast(kind)


def partition_columns(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    fields = [require_column(schema, name, "partition_by") for name in names]
    plain = (pa.string(), pa.bool_(), pa.date32())
    for field in fields:
        if not (field.type in plain or pa.types.is_integer(field.type)):
            raise ConfigError(
                f"column '{field.name}' is {type_name(field.type)}, and a folder's name holds "
                "text, an integer, a bool or a date. Cast it, or derive such a column.",
                key="partition_by",
            )
        if not field.name:
            raise ConfigError("a column with no name cannot name a folder.", key="partition_by")
    if repeated := first_repeat(names):
        raise ConfigError(f"names '{repeated}' twice.", key="partition_by")
    if names and len(names) == len(schema):
        raise ConfigError("leaves no column for the files.", key="partition_by")
    return pa.schema(fields)


def runs(
    batches: Iterable[pa.RecordBatch], names: Sequence[str]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Each run of rows with one partition: its folder, and its other columns."""
    for batch in (batch for batch in batches if batch.num_rows):
        keys, rest = [batch.column(name) for name in names], batch.drop_columns(names)
        begins = np.zeros(batch.num_rows, bool)
        begins[0] = True
        for key in keys:
            codes = pc.dictionary_encode(key, "encode").indices.to_numpy()
            begins[1:] |= codes[1:] != codes[:-1]
        starts = np.flatnonzero(begins)
        texts = zip(*(key.take(starts).cast(pa.string()).to_pylist() for key in keys), strict=True)
        for start, end, values in zip(starts, [*starts[1:], len(begins)], texts, strict=True):
            yield "/".join(map(_folder, names, values)), rest[start:end]


def _folder(key: str, value: str | None) -> str:
    if value == "":
        raise DataError(
            "a value is empty, and Spark and Hive cannot read a dataset with such a folder. Derive "
            f"""null or a word in its place, as with nullif("{key}", '').""",
            column=key,
        )
    spelt = NULL_TEXT if value is None else _escape(value)
    if value == NULL_TEXT:
        # Hive would turn the text that stands for null into null.
        spelt = f"%5F{value[1:]}"
    name = f"{_escape(key)}={spelt}"
    if len(name.encode()) > _MAX_NAME_BYTES:
        raise DataError(
            f"the value {spelt[:40]!r}… is too long for a folder's name, which may have "
            f"{_MAX_NAME_BYTES} bytes. Shorten or hash it, or partition by another column.",
            column=key,
        )
    return name


def _escape(text: str) -> str:
    return _ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", text)
