"""Column types: their names in configs and manifests, and their Arrow types."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.errors import ConfigError, suggestion

TIMESTAMP = pa.timestamp("us", tz="UTC")
MAX_NESTING = 8
_MAX_RANGE_COLUMNS = 100_000

_SCALARS = {
    **{
        name: pa.type_for_alias(name)
        for bits in (8, 16, 32, 64)
        for name in (f"int{bits}", f"uint{bits}")
    },
    "float32": pa.float32(),
    "float64": pa.float64(),
    "bool": pa.bool_(),
    "string": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "timestamp": TIMESTAMP,
    # A column in which no value was seen.
    "unknown": pa.null(),
}
_NAMES = {arrow: name for name, arrow in _SCALARS.items()}
_EASYTRANSFER = {"int": "int64", "float": "float32", "str": "string", "base64": "float32"}

# Field metadata on a column whose text form is the base64 of raw float32 values.
BASE64 = {b"recordmill.text": b"base64"}


def parse_type(text: str) -> pa.DataType:
    """The Arrow type for a name such as `int64`, `decimal(9,2)`, `list<string>` or `uint8[784]`."""
    name = text.replace(" ", "").lower()
    if name.count("<") + name.count("[") > MAX_NESTING:
        raise ValueError(f"a type may nest at most {MAX_NESTING} levels deep")
    if fixed := re.fullmatch(r"(.+)\[([1-9]\d{0,8})\]", name):
        return pa.list_(parse_type(fixed[1]), int(fixed[2]))
    if variable := re.fullmatch(r"list<(.+)>", name):
        return pa.list_(parse_type(variable[1]))
    if decimal := re.fullmatch(r"decimal\((\d{1,2}),(\d{1,2})\)", name):
        precision, scale = int(decimal[1]), int(decimal[2])
        if not scale <= precision <= 38 or not precision:
            raise ValueError("decimal(p,s) needs 1 <= p <= 38 and s <= p")
        return pa.decimal128(precision, scale)
    if name not in _SCALARS:
        choices = [*_SCALARS, "decimal(p,s)", "list<T>", "T[n]"]
        raise ValueError(f"unknown type '{text}'. {suggestion(name, choices)}")
    return _SCALARS[name]


def is_list(kind: pa.DataType) -> bool:
    """Whether the type is a list of any layout."""
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def item_type(kind: pa.DataType) -> pa.DataType:
    """The type of a list's innermost items, or else the type itself."""
    return item_type(kind.value_type) if is_list(kind) else kind


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def standard_type(kind: pa.DataType) -> pa.DataType:
    """The one layout that recordmill uses for the values of `kind`."""
    types = pa.types
    if types.is_dictionary(kind):
        return standard_type(kind.value_type)
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if types.is_large_binary(kind) or types.is_binary_view(kind):
        return pa.binary()
    if types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_float16(kind):
        return pa.float32()
    if types.is_timestamp(kind):
        return TIMESTAMP
    if types.is_date(kind):
        return pa.date32()
    if types.is_decimal(kind) and kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    if types.is_fixed_size_list(kind):
        return pa.list_(standard_type(kind.value_type), kind.list_size)
    if is_list(kind):
        return pa.list_(standard_type(kind.value_type))
    if types.is_struct(kind):
        return pa.struct([(field.name, standard_type(field.type)) for field in kind])
    return kind


def standard_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, standard_type(field.type)) for field in schema])


def type_name(kind: pa.DataType) -> str:
    """The inverse of `parse_type`. Types that have no name here keep Arrow's."""
    kind = standard_type(kind)
    if pa.types.is_fixed_size_list(kind):
        return f"{type_name(kind.value_type)}[{kind.list_size}]"
    if is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return _NAMES.get(kind, str(kind))


def describe_schema(schema: pa.Schema) -> dict[str, str]:
    return {field.name: type_name(field.type) for field in schema}


def parse_schema(declared: Mapping[str, str] | str) -> pa.Schema:
    """A schema from a map of name to type, or from an EasyTransfer string (`ids:int:128,...`).

    In a map, a name such as `I1..I13` stands for each numbered column from the one to the other.
    """
    if isinstance(declared, str):
        fields = [_easytransfer_field(item) for item in declared.split(",")]
    else:
        fields = [
            pa.field(name, parse_type(kind))
            for key, kind in declared.items()
            for name in _numbered_names(key)
        ]
    if repeated := first_repeat(field.name for field in fields):
        raise ValueError(f"column '{repeated}' is declared twice")
    return pa.schema(fields)


def _numbered_names(key: str) -> list[str]:
    numbered = re.fullmatch(r"(.*?)(\d{1,9})\.\.\1(\d{1,9})", key)
    if not numbered:
        return [key]
    prefix, first, last = numbered.groups()
    if not 0 <= int(last) - int(first) < _MAX_RANGE_COLUMNS:
        raise ValueError(f"the range '{key}' must go up, by less than {_MAX_RANGE_COLUMNS:,}")
    return [f"{prefix}{number:0{len(first)}}" for number in range(int(first), int(last) + 1)]


def _easytransfer_field(item: str) -> pa.Field:
    name, kind, length = ([part.strip() for part in item.split(":")] + ["", ""])[:3]
    if not name or not length.isdecimal() or not int(length):
        raise ValueError(f"'{item}' should read name:type:length, as in ids:int:128")
    if kind not in _EASYTRANSFER:
        raise ValueError(f"unknown type '{kind}' in '{item}'. {suggestion(kind, _EASYTRANSFER)}")
    scalar = int(length) == 1 and kind != "base64"
    arrow = parse_type(_EASYTRANSFER[kind] + ("" if scalar else f"[{int(length)}]"))
    return pa.field(name, arrow, metadata=BASE64 if kind == "base64" else None)


def first_repeat(names: Iterable[str]) -> str | None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def require_column(schema: pa.Schema, name: str, key: str | tuple[str | int, ...]) -> pa.Field:
    """The named field, or a `ConfigError` at option `key` that offers the nearest name."""
    if name not in schema.names:
        raise ConfigError(f"there is no column '{name}'. {suggestion(name, schema.names)}", key=key)
    return schema.field(name)


def match_columns(schema: pa.Schema, selectors: Sequence[str], key: str) -> list[str]:
    """The columns meant by names, ranges (`first..last`) and patterns (`C*`), without repeats."""
    names: list[str] = schema.names
    matched: list[str] = []
    for selector in selectors:
        if selector in names:
            matched.append(selector)
        elif ".." in selector:
            first, last = (
                names.index(require_column(schema, end.strip(), key).name)
                for end in selector.split("..", 1)
            )
            if first > last:
                raise ConfigError(f"the range '{selector}' runs backwards.", key=key)
            matched += names[first : last + 1]
        elif found := [name for name in names if fnmatch.fnmatchcase(name, selector)]:
            matched += found
        else:
            require_column(schema, selector, key)
    return list(dict.fromkeys(matched))


def _checked_type(text: str) -> str:
    parse_type(text)
    return text


def _checked_schema(declared: Any) -> Any:
    if isinstance(declared, pa.Schema):
        return describe_schema(declared)
    if isinstance(declared, str):
        parse_schema(declared)
    elif isinstance(declared, Mapping):
        declared = {str(name): str(kind) for name, kind in declared.items()}
        for name, kind in declared.items():
            try:
                parse_type(kind)
            except ValueError as invalid:
                raise ConfigError(str(invalid), key=("schema", name)) from None
        parse_schema(declared)
    return declared


TypeName = Annotated[str, pydantic.AfterValidator(_checked_type)]
DeclaredSchema = Annotated[dict[str, str] | str, pydantic.BeforeValidator(_checked_schema)]
