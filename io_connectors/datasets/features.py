"""What a column means to Hugging Face `datasets` beyond its type, such as a `ClassLabel`.

A feature is held as the JSON value by which `datasets` describes it in a file's schema.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordmill.schema import is_list

Features = Mapping[str, Any]
"""By column. None stands for one whose files disagree."""

KEY = b"huggingface"
LISTS = ("List", "Sequence", "LargeList")
_MEDIA = ("Image", "Audio", "Video", "Pdf")


def kind_of(feature: Any) -> str | None:
    """None for a struct, whose keys are its fields."""
    kind = feature.get("_type") if isinstance(feature, dict) else None
    return kind if isinstance(kind, str) else None


def fitted_to(feature: Any, kind: pa.DataType) -> Any:
    """The feature as `datasets` now spells it, if it fits the type and says more. Else None."""
    feature = _fitted(feature, kind)
    return feature if _says_more(feature) else None


def _fitted(feature: Any, kind: pa.DataType) -> Any:
    if isinstance(feature, list) and len(feature) == 1:
        feature = {"feature": feature[0], "_type": "List"}
    name = kind_of(feature)
    if name == "ClassLabel" and kind == pa.int64():
        names = feature.get("names")
        if isinstance(names, list) and names and all(isinstance(one, str) for one in names):
            return class_label(names)
    if name in _MEDIA and pa.types.is_struct(kind) and {f.name for f in kind} == {"bytes", "path"}:
        return {key: value for key, value in feature.items() if key != "id"}
    if is_list(kind):
        inner = _fitted(feature.get("feature") if name in LISTS else None, kind.value_type)
        return inner and {"feature": inner, "_type": "List"}
    if pa.types.is_struct(kind):
        given = feature if isinstance(feature, dict) else {}
        if name in LISTS and isinstance(items := feature.get("feature"), dict):
            # A `Sequence` of structs is stored as a struct of lists.
            given = {key: [item] for key, item in items.items()}
        fields = {field.name: _fitted(given.get(field.name), field.type) for field in kind}
        return fields if fields and all(fields.values()) and "_type" not in fields else None
    return _plain_value(kind)


def _plain_value(kind: pa.DataType) -> Any:
    if pa.types.is_floating(kind):
        return {"dtype": f"float{kind.bit_width}", "_type": "Value"}
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return {"_type": "Json"} if isinstance(kind, pa.JsonType) else None
    name = str(kind).partition("[")[0] if pa.types.is_date(kind) else str(kind)
    return (
        None if name.startswith(("fixed", "dict", "month")) else {"dtype": name, "_type": "Value"}
    )


def _says_more(feature: Any) -> bool:
    if not feature:
        return False
    if (name := kind_of(feature)) is None:
        return any(map(_says_more, feature.values()))
    return _says_more(feature["feature"]) if name == "List" else name not in ("Value", "Json")


def class_label(names: Sequence[str]) -> Any:
    return {"names": list(names), "_type": "ClassLabel"}


def of_all(features: Features, schema: pa.Schema) -> dict[str, Any] | None:
    """A feature for every column, or None if `datasets` has none for some type."""
    described = {field.name: _fitted(features.get(field.name), field.type) for field in schema}
    return described if all(described.values()) else None


def fitting(features: Features, schema: pa.Schema) -> dict[str, Any]:
    """Those that still fit these columns."""
    fields = (field for field in schema if features.get(field.name)) if features else ()
    return {f.name: one for f in fields if (one := fitted_to(features[f.name], f.type))}


def stored_in(schema: pa.Schema) -> Features:
    """As a file's schema has them. Metadata that cannot be read changes no row, and is ignored."""
    try:
        return dict(json.loads((schema.metadata or {})[KEY])["info"]["features"])
    except (LookupError, TypeError, ValueError, RecursionError):
        return {}


def with_features(schema: pa.Schema, features: Features) -> pa.Schema:
    described = {KEY: json.dumps({"info": {"features": features}})}
    return schema.with_metadata(described) if features else schema


def agreed(of_files: Iterable[Features]) -> dict[str, Any]:
    """What holds for the rows of all these files together."""
    files = list(of_files)
    names = dict.fromkeys(name for features in files for name in features)
    return {name: common([features.get(name) for features in files]) for name in names}


def common(features: Sequence[Any]) -> Any:
    """The feature that is right for the values of each of these, if there is one."""
    widest = features[0]
    for other in features[1:]:
        if other != widest and not _extends(widest, other):
            if not _extends(other, widest):
                return None
            widest = other
    return widest


def _extends(wider: Any, feature: Any) -> bool:
    """Whether labels have only been added, so that the old ids mean what they did."""
    if kind_of(wider) == kind_of(feature) == "List":
        return _extends(wider.get("feature"), feature.get("feature"))
    if not kind_of(wider) == kind_of(feature) == "ClassLabel":
        return False
    names, fewer = wider.get("names"), feature.get("names")
    return isinstance(names, list) and isinstance(fewer, list) and names[: len(fewer)] == fewer
