"""`.huggingface.yaml`, which tells `datasets.load_dataset` what a folder's shards are.

A card follows from manifests alone, so whoever ends a commit can write it. It names each shard,
so it is replaced after the manifest and before old shards go. The folder above the parts of a
split has one too, which the commit of any part renews.
"""

from __future__ import annotations

import contextlib
import glob
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import features
from recordmill.io_connectors.datasets.manifest import Manifest, is_inside, read_manifest
from recordmill.schema import parts

CARD = ".huggingface.yaml"
_HEADING = b"# Written by recordmill, which replaces this file while it starts with this line.\n"
_PARTS = "recordmill_parts"
_LOADABLE = ("parquet", "arrow", "jsonl", "csv", "webdataset")
# JSON is YAML, but for these.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ud800-\udfff\ufffe\uffff]")
_CSV_QUOTE_NONE = 3


def is_ours(card: bytes) -> bool:
    return card.startswith(_HEADING)


def card_of(manifest: Manifest | None) -> bytes | None:
    """None if `datasets` cannot load such a dataset."""
    if manifest is None or not _is_loadable(manifest):
        return None
    return _text(_configs({"default": {"": manifest}}))


def card_above(folder: str, names: Sequence[str]) -> bytes | None:
    """Of a folder that holds these parts of a split, as they are now."""
    found: dict[str, Manifest] = {}
    for name in names:
        with contextlib.suppress(DataError):
            if (manifest := read_manifest(f"{folder}/{name}")) and _is_loadable(manifest):
                found[name] = manifest
    # `datasets` fails on a split with no rows, and loads a folder in one format.
    filled = {name: manifest for name, manifest in found.items() if manifest.rows}
    if not filled:
        return None
    first = next(iter(filled.values()))
    filled = {name: one for name, one in filled.items() if one.format == first.format}
    is_alike = all(
        (one.schema, _options(one)) == (first.schema, _options(first)) for one in filled.values()
    )
    apart = {_split_name(name): {name: one} for name, one in filled.items()}
    return _text(_configs({"default": filled} if is_alike else apart) | {_PARTS: list(names)})


def parts_in(card: bytes | None) -> list[str]:
    names = _entries(card).get(_PARTS)
    listed = names if isinstance(names, list) else []
    return [name for name in listed if isinstance(name, str) and is_inside(name)]


def require_current(folder: str, manifest: Manifest) -> None:
    """A release that knows no cards may have replaced the shards."""
    card = storage.read_if_present(f"{folder}/{CARD}")
    if card and is_ours(card) and _paths_in(card) != _paths_in(card_of(manifest)):
        raise DataError(
            "this names other shards than the manifest, and would mislead `datasets`. Run the job "
            "again with --force, or remove this file.",
            file=storage.display(f"{folder}/{CARD}"),
        )


def _entries(card: bytes | None) -> dict[str, Any]:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        return dict(json.loads(card[len(_HEADING) :])) if card and is_ours(card) else {}
    return {}


def _paths_in(card: bytes | None) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        return _entries(card)["configs"][0]["data_files"]
    return None


def _is_loadable(manifest: Manifest) -> bool:
    return manifest.format in _LOADABLE and manifest.compression != "zlib" and bool(manifest.shards)


def _text(entries: Mapping[str, Any]) -> bytes:
    text = json.dumps(entries, indent=1, ensure_ascii=False)
    return _HEADING + _UNPRINTABLE.sub(lambda mark: f"\\u{ord(mark[0]):04x}", text).encode() + b"\n"


def _configs(by_name: Mapping[str, Mapping[str, Manifest]]) -> dict[str, Any]:
    """Each config has manifests by their folder, which is empty for the card's own."""
    configs, infos = [], []
    for name, manifests in by_name.items():
        first = next(iter(manifests.values()))
        files = [
            {"split": _split_name(folder or "train"), "path": _paths(folder, manifest)}
            for folder, manifest in manifests.items()
        ]
        configs.append({"config_name": name, "data_files": files, **_options(first)})
        if columns := _columns(first, features.agreed(one.features for one in manifests.values())):
            infos.append({"config_name": name, "features": columns})
    return {"configs": configs} | ({"dataset_info": infos} if infos else {})


def _split_name(part: str) -> str:
    return "all_" if part == "all" else re.sub(r"\W", "_", part)


def _paths(folder: str, manifest: Manifest) -> list[str]:
    shards = [shard for shard in manifest.shards if shard.rows] or manifest.shards
    return [glob.escape(f"{folder}/{shard.path}".lstrip("/")) for shard in shards]


def _options(manifest: Manifest) -> dict[str, Any]:
    if manifest.format != "csv":
        return {}
    dialect = manifest.options
    # By default pandas takes the text "NA" for null, and a row of one null for no row.
    options = {"keep_default_na": False, "na_values": [""], "skip_blank_lines": False}
    options |= {"sep": dialect.get("delimiter", ",")}
    options |= {} if dialect.get("header", True) else {"column_names": list(manifest.schema)}
    return options | ({} if dialect.get("quoting", True) else {"quoting": _CSV_QUOTE_NONE})


def _columns(manifest: Manifest, known: features.Features) -> list[Any] | None:
    """`datasets` would go by the first shard, which a later one may have outgrown."""
    if not known or manifest.format not in ("parquet", "arrow", "jsonl"):
        return None
    try:
        schema = manifest.arrow_schema
    except DataError:
        return None
    kinds = (kind for field in schema for kind in parts(field.type))
    if manifest.format == "jsonl" and not all(map(_is_as_in_json, kinds)):
        return None
    described = features.of_all(known, schema)
    return _fields(described) if described else None


def _is_as_in_json(kind: pa.DataType) -> bool:
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_nested(kind)
    return bool(is_plain or kind in (pa.string(), pa.bool_()))


def _fields(described: features.Features) -> list[Any]:
    return [{"name": name, **_as_in_card(feature)} for name, feature in described.items()]


def _as_in_card(feature: Any) -> dict[str, Any]:
    kind = features.kind_of(feature)
    if kind is None:
        return {"struct": _fields(feature)}
    if kind == "List":
        return {"list": _as_in_card(feature["feature"])}
    if kind == "Value":
        return {"dtype": feature["dtype"]}
    name = "class_label" if kind == "ClassLabel" else kind.lower()
    settings = {key: value for key, value in feature.items() if key != "_type"}
    return {"dtype": {name: settings} if settings else name}
