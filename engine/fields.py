"""A column, or a field of a struct column as in `meta.url`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.schema import match_columns, require_column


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
        found = schema.field(self.column)
        for name in self.names[1:]:
            found = found.type.field(name).with_nullable(True)
        return found.with_name(str(self))


def find_field(fields: pa.Schema | pa.StructType, name: str) -> FieldPath | None:
    """A column whose own name has a dot comes before a field."""
    if name in fields.names:
        return FieldPath((name,))
    for field in fields:
        inside = pa.types.is_struct(field.type) and name.startswith(f"{field.name}.")
        if inside and (rest := find_field(field.type, name[len(field.name) + 1 :])):
            return FieldPath((field.name, *rest.names))
    return None


def require_field(schema: pa.Schema, name: str, key: str) -> FieldPath:
    return find_field(schema, name) or FieldPath((require_column(schema, name, key).name,))


def match_fields(schema: pa.Schema, selectors: Sequence[str], key: str) -> list[FieldPath]:
    """As `match_columns`, with fields of structs too."""
    paths = []
    for selector in selectors:
        if found := find_field(schema, selector):
            paths.append(found)
        else:
            paths += [FieldPath((name,)) for name in match_columns(schema, [selector], key)]
    return list(dict.fromkeys(paths))


def columns_of(paths: Iterable[FieldPath]) -> list[str]:
    """The columns that hold the fields."""
    return list(dict.fromkeys(path.column for path in paths))
