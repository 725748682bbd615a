"""Column types: their names in configs and manifests, and their Arrow types."""

from __future__ import annotations

import fnmatch
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.errors import ConfigError, suggestion

TIMESTAMP = pa.timestamp("us", tz="UTC")
JSON = pa.json_()
_MAX_NESTING = 64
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
    "json": JSON,
    "uuid": pa.uuid(),
    **{f"duration[{unit}]": pa.duration(unit) for unit in ("s", "ms", "us", "ns")},
    **{f"time32[{unit}]": pa.time32(unit) for unit in ("s", "ms")},
    **{f"time64[{unit}]": pa.time64(unit) for unit in ("us", "ns")},
    # A column in which no value was seen.
    "unknown": pa.null(),
}
_NAMES = {str(arrow): name for name, arrow in _SCALARS.items()}
_EASYTRANSFER = {"int": "int64", "float": "float32", "str": "string", "base64": "float32"}

# Field metadata on a column whose text form is the base64 of raw float32 values.
BASE64 = {b"recordmill.text": b"base64"}
# The key of the field metadata that records the lexical forms of a column read from JSON.
SPELLING = b"recordmill.json_spelling.v1"

_BARE_NAME = r'[^\s,:<>"](?:[^,:<>"]*[^\s,:<>"])?'
# Inside a struct or a map, manifests up to release 0.2.1 have Arrow's names.
_ARROW_NAMES = {
    r"double": "float64",
    r"float": "float32",
    r"binary": "bytes",
    r"null": "unknown",
    r"date32\[day\]": "date",
    r"timestamp\[us, tz=UTC\]": "timestamp",
}


def parse_type(text: str) -> pa.DataType:
    """The Arrow type for a name such as `int64`, `uint8[784]` or `struct<tags: json>`."""
    parser = _TypeParser(text)
    kind = parser.type(0)
    parser.expect(r"\Z", "nothing more")
    return kind


class _TypeParser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def take(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(rf"\s*(?:{pattern})", re.IGNORECASE).match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match

    def expect(self, pattern: str, wanted: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        shown = self._text if len(self._text) <= 80 else self._text[:80] + "..."
        raise ValueError(
            f"the type '{shown}' should have {wanted} at character {self._at + 1}. "
            "In YAML, put a type that has a comma or a colon in quotes."
        )

    def type(self, depth: int) -> pa.DataType:
        kind = self._element(depth) if depth <= _MAX_NESTING else None
        while depth <= _MAX_NESTING and (size := self.take(r"\[\s*([1-9]\d{0,8})\s*\]")):
            kind, depth = pa.list_(kind, int(size[1])), depth + 1
        if depth > _MAX_NESTING:
            raise ValueError(f"a type may nest at most {_MAX_NESTING} levels deep")
        return kind

    def _element(self, depth: int) -> pa.DataType:
        if nested := self.take(r"(list|map|struct)\s*<"):
            kind = self._nested(nested[1].lower(), depth + 1)
            self.expect(">", "'>'")
            return kind
        if decimal := self.take(r"decimal\s*\(\s*(\d{1,2})\s*,\s*(\d{1,2})\s*\)"):
            precision, scale = int(decimal[1]), int(decimal[2])
            if not scale <= precision <= 76 or not precision:
                raise ValueError("decimal(p,s) needs 1 <= p <= 76 and s <= p")
            return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
        word = self.expect(r"(\w[\w ]*(?:\[[a-z]+\])?)", "a type's name")[1].strip()
        name = word.replace(" ", "").lower()
        if name not in _SCALARS:
            choices = [*_SCALARS, "decimal(p,s)", "list<T>", "T[n]", "struct<a: T>", "map<K, V>"]
            raise ValueError(f"unknown type '{word}'. {suggestion(name, choices)}")
        return _SCALARS[name]

    def _nested(self, word: str, depth: int) -> pa.DataType:
        if word == "list":
            return pa.list_(self.type(depth))
        if word == "map":
            key = self.type(depth)
            if pa.types.is_null(key):
                raise ValueError("a map's keys cannot be unknown")
            self.expect(",", "','")
            return pa.map_(key, self.type(depth))
        fields: list[tuple[str, pa.DataType]] = []
        while not self.take("(?=>)") and (not fields or self.expect(",", "',' or '>'")):
            name = self.expect(rf'(?:("(?:[^"\\]|\\.)*")|({_BARE_NAME}))\s*:', "'name: type'")
            fields.append((json.loads(name[1]) if name[1] else name[2], self.type(depth)))
        if (repeated := first_repeat(name for name, _ in fields)) is not None:
            raise ValueError(f"a struct has the field '{repeated}' twice")
        return pa.struct(fields)


def present_name(stored: str) -> str:
    """Today's name for a type that a manifest of any release names."""
    if not re.search(r"\b(struct|map)<", stored) or _is_present_name(stored):
        return stored
    name = re.sub(r"(?:fixed_size_)?list<(?:item|element): ", "list<", stored)
    name = re.sub(r" \('[^']*'\)| not null", "", name).replace("decimal128(", "decimal(")
    for old, new in _ARROW_NAMES.items():
        name = re.sub(rf"(?<=[ <]){old}(?=[,>])", new, name)
    try:
        return type_name(with_parts(parse_type(name), _unwrapped))
    except ValueError:
        return stored


def _is_present_name(name: str) -> bool:
    try:
        return type_name(parse_type(name)) == name
    except ValueError:
        return False


def _unwrapped(kind: pa.DataType) -> pa.DataType:
    """Arrow's `fixed_size_list<T>[n]`, once it reads `list<T>[n]`, has one list too many."""
    if pa.types.is_fixed_size_list(kind) and pa.types.is_list(kind.value_type):
        kind = pa.list_(kind.value_type.value_type, kind.list_size)
    return with_parts(kind, _unwrapped)


def is_list(kind: pa.DataType) -> bool:
    """Whether the type is a list of any layout."""
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def item_type(kind: pa.DataType) -> pa.DataType:
    """The type of a list's innermost items, or else the type itself."""
    return item_type(kind.value_type) if is_list(kind) else kind


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def parts(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The type itself, and every type inside it."""
    yield kind
    for index in range(kind.num_fields):
        yield from parts(kind.field(index).type)


def with_parts(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A list, map or struct with `change` applied to the types right inside it."""
    if is_list(kind) or pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return pa.list_(change(kind.value_type), getattr(kind, "list_size", -1))
    if pa.types.is_map(kind):
        return pa.map_(change(kind.key_type), change(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, change(field.type)) for field in kind])
    return kind


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def with_floats(kind: pa.DataType, floats: pa.DataType) -> pa.DataType:
    """The type with `floats` for each float in it, at any depth."""
    if pa.types.is_floating(kind):
        return floats
    return with_parts(kind, lambda part: with_floats(part, floats))


def common_floats(first: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """The type for both, if they differ in no more than the width of their floats."""
    if first == other:
        return first
    wide = with_floats(first, pa.float64())
    return wide if wide == with_floats(other, pa.float64()) else None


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
    return JSON if is_json(kind) else with_parts(kind, standard_type)


def standard_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(
        pa.field(field.name, standard_type(field.type), metadata=_spelling(field))
        for field in schema
    )


def _spelling(field: pa.Field) -> dict[bytes, bytes] | None:
    spelling = (field.metadata or {}).get(SPELLING)
    return {SPELLING: spelling} if spelling else None


def named_type(kind: pa.DataType) -> pa.DataType:
    """The standard type, with another library's extension types as what they are stored in."""
    if isinstance(kind, pa.BaseExtensionType) and not (is_json(kind) or kind == pa.uuid()):
        return named_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return named_type(kind.value_type)
    return with_parts(kind, named_type) if kind.num_fields else standard_type(kind)


def type_name(kind: pa.DataType) -> str:
    """The inverse of `parse_type`. Types that have no name here keep Arrow's."""
    return _name(named_type(kind))


def _name(kind: pa.DataType) -> str:
    if pa.types.is_fixed_size_list(kind):
        return f"{_name(kind.value_type)}[{kind.list_size}]"
    if is_list(kind):
        return f"list<{_name(kind.value_type)}>"
    if pa.types.is_map(kind):
        return f"map<{_name(kind.key_type)}, {_name(kind.item_type)}>"
    if pa.types.is_struct(kind):
        fields = (f"{_field_name(field.name)}: {_name(field.type)}" for field in kind)
        return f"struct<{', '.join(fields)}>"
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return _NAMES.get(str(kind), str(kind))


def _field_name(name: str) -> str:
    bare = re.fullmatch(_BARE_NAME, name) and name.isprintable()
    return name if bare else json.dumps(name, ensure_ascii=False)


def with_declared(schema: pa.Schema, declared: Mapping[str, pa.DataType]) -> pa.Schema:
    """The schema with other types for some columns, or for places such as `messages[].role`."""
    nested: list[str] = []

    def retyped(kind: pa.DataType, path: str) -> pa.DataType:
        nested.append(path)
        if path in declared:
            return declared[path]
        if pa.types.is_struct(kind):
            return pa.struct([(f.name, retyped(f.type, f"{path}.{f.name}")) for f in kind])
        return with_parts(kind, lambda item: retyped(item, f"{path}[]")) if is_list(kind) else kind

    result = pa.schema(field.with_type(retyped(field.type, field.name)) for field in schema)
    for name in declared:
        if name not in nested:
            reason = f"there is no column '{name}'. {suggestion(name, nested)}"
            raise ConfigError(reason, key=("schema", name))
    return result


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


def require_new_column(names: Container[str], name: str | None, key: str | tuple[str, ...]) -> None:
    if name in names:
        raise ConfigError(f"there is already a column '{name}'.", key=key)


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
        elif globbed := [name for name in names if fnmatch.fnmatchcase(name, selector)]:
            matched += globbed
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
