"""A column, or a field of a struct column as in `meta.url`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.engine.compute.batch import Batch, with_columns
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors.codecs.json_values.spelling import spelling_of
from recordmill.schema import is_json, is_list, match_columns, type_name


@dataclass(frozen=True)
class FieldPath:
    names: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join(self.names)

    @property
    def column(self) -> str:
        return self.names[0]

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        column = batch.column(self.column)
        return pc.struct_field(column, list(self.names[1:])) if self.names[1:] else column

    def field(self, schema: pa.Schema) -> pa.Field:
        field = schema.field(self.column)
        for name in self.names[1:]:
            field = spelling_of(field).of_key(name).on(field.type.field(name)).with_nullable(True)
        return field.with_name(str(self))


def find_field(fields: pa.Schema | pa.StructType, name: str) -> FieldPath | None:
    """The path that `name` means. A column with a dot in its name wins over a struct field."""
    if fields.get_field_index(name) >= 0:
        return FieldPath((name,))
    for field in fields:
        inside = pa.types.is_struct(field.type) and name.startswith(f"{field.name}.")
        if inside and (rest := find_field(field.type, name[len(field.name) + 1 :])):
            return FieldPath((field.name, *rest.names))
    return None


def require_field(schema: pa.Schema, name: str, key: str) -> FieldPath:
    if path := find_field(schema, name):
        return path
    raise ConfigError(f"there is no column '{name}'. {_hint(schema, name)}", key=key)


def _hint(schema: pa.Schema, name: str) -> str:
    outer = name
    while "." in outer:
        outer, _, inner = outer.rpartition(".")
        if path := find_field(schema, outer):
            kind = path.field(schema).type
            if is_json(kind):
                return f"'{outer}' is json. Take the value out with `derive`: {outer}->>'{inner}'."
            if is_list(kind):
                return f"'{outer}' is a list. Use `flatten` or `explode` on it first."
            if pa.types.is_struct(kind):
                return suggestion(name, [f"{outer}.{child}" for child in kind.names])
            return f"'{outer}' is {type_name(kind)}, not a struct."
    return suggestion(name, schema.names)


def match_fields(schema: pa.Schema, selectors: Sequence[str], key: str) -> list[FieldPath]:
    """As `match_columns`, with fields of structs too."""
    paths = []
    for selector in selectors:
        is_name = not re.search(r"[*?[]|\.\.", selector)
        if is_name or find_field(schema, selector):
            paths.append(require_field(schema, selector, key))
        else:
            paths += [FieldPath((name,)) for name in match_columns(schema, [selector], key)]
    return list(dict.fromkeys(paths))


def field_names(schema: pa.Schema, selectors: Sequence[str], key: str) -> list[str]:
    return list(map(str, match_fields(schema, selectors, key)))


def named_field(schema: pa.Schema, name: str) -> pa.Field:
    """The column or field, whose name has been checked."""
    return require_field(schema, name, "").field(schema)


def named_values(batch: pa.RecordBatch, names: Iterable[str]) -> list[pa.Array]:
    """The columns or fields, whose names have been checked."""
    return [require_field(batch.schema, name, "").values(batch) for name in names]


def columns_of(paths: Iterable[FieldPath]) -> list[str]:
    """The columns that hold the fields."""
    return list(dict.fromkeys(path.column for path in paths))


def with_types(schema: pa.Schema, kinds: Mapping[FieldPath, pa.DataType | None]) -> pa.Schema:
    """The schema with other types for some fields. None takes a field out of its struct."""
    empty = {path: None if kind is None else pa.nulls(0, kind) for path, kind in kinds.items()}
    changed = _changed({n: pa.nulls(0, schema.field(n).type) for n in columns_of(kinds)}, empty)
    fields = (f.with_type(changed[f.name].type) if f.name in changed else f for f in schema)
    # What a column's metadata says of its old values does not hold for new ones.
    return pa.schema(f.remove_metadata() if FieldPath((f.name,)) in kinds else f for f in fields)


def with_replaced(
    rows: Batch, schema: pa.Schema, values: Mapping[FieldPath, pa.Array | None]
) -> Batch:
    """Rows of `schema`, as `with_types` gave it, with other values in some fields."""
    changed = _changed({name: rows.data.column(name) for name in columns_of(values)}, values)
    return with_columns(rows, schema, changed)


def _changed(
    columns: dict[str, pa.Array], values: Mapping[FieldPath, pa.Array | None]
) -> dict[str, pa.Array]:
    for path, replacement in values.items():
        columns[path.column] = _replaced(columns[path.column], path.names[1:], replacement)
    return columns


def _replaced(column: pa.Array, names: Sequence[str], values: pa.Array | None) -> pa.Array:
    if not names:
        return values
    fields = dict(zip(column.type.names, column.flatten(), strict=True))
    fields[names[0]] = _replaced(fields[names[0]], names[1:], values)
    kept = {name: child for name, child in fields.items() if child is not None}
    # A struct that was null is no longer so once a field of it has a value.
    valid = column.is_valid()
    if names[0] in kept:
        valid = pc.or_(valid, kept[names[0]].is_valid())
    kind = pa.struct([(name, child.type) for name, child in kept.items()])
    bits = pc.and_(valid, valid).buffers()[1]
    return pa.Array.from_buffers(kind, len(column), [bits], children=list(kept.values()))
