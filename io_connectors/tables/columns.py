"""Finding a table's columns in a data file that was written under an earlier schema."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordmill.io_connectors.tables.casting import with_elements
from recordmill.schema import is_list, standard_type

_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Column:
    """A column, or a part of a nested one."""

    name: str
    type: pa.DataType
    id: int | None
    aliases: Sequence[str]
    """What it may be called in a file that has no field ids."""
    children: Sequence[Column]
    default: pa.Scalar
    """Its value where a file lacks it."""

    def conform(self, array: pa.Array) -> pa.Array:
        """Stored values in this column's present shape."""
        if not self.children:
            if isinstance(array, pa.ExtensionArray):
                array = array.storage
            if array.type != self.type:
                array = array.cast(self.type)
            if self.type == pa.string():
                array.validate(full=True)
            return array
        if not pa.types.is_struct(self.type):
            parts = iter(self.children)
            return with_elements(array, self.type, lambda values, _: next(parts).conform(values))
        stored = stored_names(self.children, array.type)
        members = [
            child.conform(array.field(stored[child.name]))
            if child.name in stored
            else pa.repeat(child.default, len(array))
            for child in self.children
        ]
        return pa.StructArray.from_arrays(members, fields=list(self.type), mask=array.is_null())


def stored_names(columns: Iterable[Column], stored: Iterable[pa.Field]) -> dict[str, str]:
    """What each column is called among the stored fields, if it is there."""
    ids = {field.name: field_id(field) for field in stored}
    by_id = {id: name for name, id in ids.items() if id is not None}
    names = {}
    for column in columns:
        # Where both sides have ids a name proves nothing: it may be that of a dropped column.
        by_name = [n for n in column.aliases if n in ids and None in (ids[n], column.id)]
        if column.id in by_id or by_name:
            names[column.name] = by_id[column.id] if column.id in by_id else by_name[0]
    return names


def field_id(field: pa.Field) -> int | None:
    id = (field.metadata or {}).get(_FIELD_ID)
    return None if id is None else int(id)


def column_of(
    field: pa.Field, identify: Callable[[pa.Field], tuple[int | None, Sequence[str], object]]
) -> Column:
    """`identify` gives a field's id, its aliases and its default value."""
    kind = field.type.storage_type if isinstance(field.type, pa.BaseExtensionType) else field.type
    children: list[Column] = []
    if pa.types.is_struct(kind):
        children = [column_of(child, identify) for child in kind]
        kind = pa.struct((child.name, child.type) for child in children)
    elif pa.types.is_map(kind):
        children = [column_of(child, identify) for child in (kind.key_field, kind.item_field)]
        kind = pa.map_(*(child.type for child in children))
    elif is_list(kind):
        children = [column_of(kind.value_field, identify)]
        kind = pa.list_(children[0].type)
    else:
        kind = standard_type(kind)
    id, names, default = identify(field)
    return Column(field.name, kind, id, names, children, pa.scalar(default, kind))
