"""Column types that Parquet stores in another form."""

from __future__ import annotations

import contextlib

import pyarrow as pa

from recordmill.schema import JSON, SPELLING, is_list, parse_type, type_name, with_parts

# Field metadata that names a column's true type. pyarrow cannot read back a null list of fixed
# size, so such lists are stored as ordinary ones. Parquet has no struct without fields.
_TRUE_TYPE = b"recordmill.type"


def stored_field(field: pa.Field) -> pa.Field:
    stored = _stored_type(field.type)
    metadata = {key: value for key, value in (field.metadata or {}).items() if key == SPELLING}
    if stored != field.type:
        with contextlib.suppress(ValueError):
            parse_type(name := type_name(field.type))
            metadata[_TRUE_TYPE] = name
    return pa.field(field.name, stored, metadata=metadata or None)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind) and not kind.num_fields:
        return JSON
    return (
        pa.list_(_stored_type(kind.value_type)) if is_list(kind) else with_parts(kind, _stored_type)
    )


def true_field(field: pa.Field) -> pa.Field:
    with contextlib.suppress(KeyError, ValueError):
        return field.with_type(parse_type((field.metadata or {})[_TRUE_TYPE].decode()))
    return field.with_type(_without_imports(field.type))


def _without_imports(kind: pa.DataType) -> pa.DataType:
    """A library's own extension type is seen only once that library has been imported."""
    if isinstance(kind, pa.ExtensionType):
        return _without_imports(kind.storage_type)
    return with_parts(kind, _without_imports)
