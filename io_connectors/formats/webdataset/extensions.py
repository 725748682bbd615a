"""What readers take a member to hold, going by the last part of its extension."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.decoding import from_json
from recordmill.schema import JSON, standard_type, type_name

_JSON = {"json", "jsn"}
_INTEGERS = {"cls", "cls2", "index", "inx", "id"}
_BINARY = {
    *("npy", "npz", "pth", "pt", "pkl", "pickle", "pyd", "ten", "tb", "mp", "msg", "msgpack"),
    *("cbor", "safetensors", "gz", "jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff"),
    *("ppm", "pgm", "pbm", "wav", "flac", "mp3", "ogg", "opus", "mp4", "mkv", "webm", "avi", "mov"),
}


def may_not_fit(extension: str, kind: pa.DataType) -> bool:
    ending, kind = extension.rpartition(".")[2], standard_type(kind)
    if ending in _JSON:
        return bool(kind == pa.string())
    is_decoded = ending in _BINARY or (ending in _INTEGERS and not pa.types.is_integer(kind))
    return is_decoded and kind not in (pa.binary(), pa.null())


def require_fitting_type(extension: str, column: pa.Field) -> None:
    ending, kind = extension.rpartition(".")[2], standard_type(column.type)
    # Text under these is checked value by value.
    is_checked = ending not in _BINARY and kind in (pa.string(), JSON)
    if is_checked or not may_not_fit(extension, kind):
        return
    expected = "the bytes of such a file" if ending in _BINARY else "an integer"
    raise ConfigError(
        f"readers take a .{ending} member for {expected}, but column '{column.name}' is "
        f"{type_name(kind)}. {_advice(extension, column)}.",
        key="members",
    )


def unfit_texts(extension: str, column: pa.Field, values: pa.Array) -> tuple[list[int], str]:
    """The rows whose text, which is stored as it is, readers could not decode, and why."""
    ending, kind = extension.rpartition(".")[2], standard_type(column.type)
    if kind == pa.string() and ending in _JSON:
        _, problems = from_json(values.cast(kind), pa.field(column.name, JSON), advice="")
        rows, expected = sorted(problems), "JSON"
    elif kind in (pa.string(), JSON) and ending in _INTEGERS:
        texts = values.storage if kind == JSON else values.cast(kind)
        is_integer = pc.match_substring_regex(texts, r"^\s*[-+]?[0-9]+\s*$")
        rows, expected = pc.indices_nonzero(pc.invert(is_integer)).to_pylist(), "an integer"
    else:
        return [], ""
    reason = f"readers take a .{ending} member for {expected}, and this text is not that"
    return rows, f"{reason}. {_advice(extension, column)}"


def _advice(extension: str, column: pa.Field) -> str:
    ending = "txt" if standard_type(column.type) == pa.string() else "json"
    return f"Give it another extension in `members`, as in {{{extension}.{ending}: {column.name}}}"
