"""Column types that Parquet stores in another form."""

from __future__ import annotations

import contextlib

import pyarrow as pa

from recordmill.schema import (
    is_list,
    parse_type,
    type_name,
)

# Field metadata that names a column's true type. pyarrow cannot read back a null list of fixed
# size, so such lists are stored as ordinary ones.
_TRUE_TYPE = b"recordmill.type"


def stored_field(field: pa.Field) -> pa.Field:
    stored = _variable_lists(field.type)
    if stored != field.type:
        with contextlib.suppress(ValueError):
            parse_type(name := type_name(field.type))
            return pa.field(field.name, stored, metadata={_TRUE_TYPE: name})
    return pa.field(field.name, stored)


def _variable_lists(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_variable_lists(field.type)) for field in kind)
    return pa.list_(_variable_lists(kind.value_type)) if is_list(kind) else kind


def true_field(field: pa.Field) -> pa.Field:
    with contextlib.suppress(KeyError, ValueError):
        return field.with_type(parse_type((field.metadata or {})[_TRUE_TYPE].decode()))
    return field
