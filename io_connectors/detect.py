"""Telling a path's format, for the commands that take a path and no config."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from recordmill.contracts import Source
from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import open_input
from recordmill.io_connectors.datasets.hub_folders import without_side_files
from recordmill.io_connectors.datasets.inputs import InputFile, list_inputs
from recordmill.io_connectors.datasets.manifest import read_manifest
from recordmill.io_connectors.formats.arrow.saved_folders import is_saved_folder
from recordmill.io_connectors.formats.tfrecord.framing import starts_with_frame
from recordmill.io_connectors.registry import SINKS, SOURCES
from recordmill.io_connectors.storage import compression
from recordmill.io_connectors.storage.signatures import signature_of
from recordmill.lazy import load
from recordmill.options import absolute

_BY_NAME = {
    "tfrecord": r"\.tfrec(ords?)?\b",
    "parquet": r"\.(parquet|pq)$",
    "arrow": r"\.(arrows?|feather|ipc)$",
    "avro": r"\.avro$",
    "orc": r"\.orc$",
    "warc": r"\.(warc|wet)(\.(gz|zst|bz2|xz))?$",
    "jsonl": r"\.(jsonl|ndjson|json)\b",
    "csv": r"\.(csv|tsv|psv|tab)\b",
}

# A tar file of such members is a packed dataset, and holds no samples.
_PACKED_TABLE = re.compile(
    rb"\.([ct]sv|dat|jsonl|parquet|tfrecords?|xlsx?)(\.\w+)?\0", re.IGNORECASE
)
_TEXT_HEAD_BYTES = 64 << 10
_TABLE_FORMATS = ("odps", "iceberg", "delta")
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.IGNORECASE)
# Those that cannot be read are here too, since a message about a path would show its password.
_DATABASE = re.compile(r"(postgres(ql)?|sqlite|mysql|mariadb|mssql|oracle)(\+\w+)?://|env:\w+$")


def _table_format(path: str, options: Mapping[str, Any]) -> str | None:
    if _DATABASE.match(path):
        return "sql"
    if path.startswith("odps://"):
        return "odps"
    if "catalog" in options or path.endswith(".metadata.json"):
        return "iceberg"
    if storage.is_on_web(path):
        return None
    folder = absolute(path)
    if storage.exists(f"{folder}/_delta_log"):
        return "delta"
    metadata = storage.children(f"{folder}/metadata")
    return "iceberg" if any(name.endswith(".metadata.json") for name in metadata) else None


def _location_key(format: str) -> str:
    return "table" if format in _TABLE_FORMATS else "path"


def _is_checkpoint(path: str) -> bool:
    if storage.is_on_web(path):
        return path.endswith(".index")
    full_path = absolute(path)
    if storage.is_folder(full_path):
        names = storage.children(full_path)
        return "saved_model.pb" in names or bool(_checkpoints_among(names))
    prefix = full_path.removesuffix(".index")
    if not storage.exists(f"{prefix}.index"):
        return False
    siblings = storage.children(storage.parent_of(full_path))
    return storage.name_of(prefix) in _checkpoints_among(siblings)


def _is_megatron(path: str) -> bool:
    """Whether it is a `.bin`, an `.idx` or their prefix."""
    index = re.sub(r"\.(bin|idx)$", "", absolute(path)) + ".idx"
    if storage.is_on_web(path) or not storage.is_file(index):
        return False
    signature = signature_of(storage.read_bytes(index, 0, 16))
    return signature is not None and signature.format == "megatron"


def _checkpoints_among(names: Mapping[str, Any]) -> set[str]:
    # Other tools keep an `.index` beside a TFRecord file, so a data file must be there too.
    matches = (re.fullmatch(r"(.*)\.data-\d{5}-of-\d{5}", name) for name in names)
    return {match[1] for match in matches if match and f"{match[1]}.index" in names}


def format_of(path: str, format: str | None, options: Mapping[str, Any]) -> str:
    """The format that was named, or else the one that `path` has."""
    format = format or ("json" if "at" in options else "text" if "by" in options else None)
    return format or _table_format(path, options) or _detect_format(path, options)


def _detect_format(path: str, options: Mapping[str, Any]) -> str:
    # The reader will list the shards, so they are not listed here too.
    if not storage.is_on_web(path) and (manifest := read_manifest(absolute(path))):
        return manifest.format
    if _is_checkpoint(path):
        return "checkpoint"
    if _is_megatron(path):
        return "megatron"
    listing = list_inputs([path])
    if listing.manifest:
        return listing.manifest.format
    if is_saved_folder(listing.files):
        return "arrow"
    files = without_side_files(listing.files, [absolute(path)])
    names = [storage.name_of(file.path) for file in files]
    if any("tfevents" in name for name in names):
        return "events"
    index = next((file.path for file in files if file.path.endswith(".idx")), None)
    if index and _is_megatron(index):
        return "megatron"
    files = [file for file in files if file.path.endswith(".tar")] or files
    file = next((file for file in files if file.size), files[0])
    head = file.head()
    if not starts_with_frame(head):
        stored = storage.open_read(file.path)
        with compression.decompressing(stored, compression.detect(head), file.name) as stream:
            head = stream.read1(compression.HEAD_BYTES)  # type: ignore[attr-defined]
    if starts_with_frame(head):
        return "tfrecord"
    if signature := signature_of(head):
        if head.startswith(b"PK") and _WORKBOOK.search(file.path):
            return "excel"
        if signature.format in (None, "files") or (
            signature.format == "webdataset" and _PACKED_TABLE.search(head)
        ):
            raise DataError(signature.complaint(), file=file.name)
        return str(signature.format)
    if re.match(rb'(\xef\xbb\xbf)?\s*\[\s*(\{\s*["}]|\]\s*$)', head):
        return "json"
    for name, pattern in _BY_NAME.items():
        if re.search(pattern, storage.name_of(file.path), re.IGNORECASE):
            return name
    is_named_text = re.search(r"\.txt\b", storage.name_of(file.path), re.IGNORECASE)
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*["}]', head):
        return "jsonl"
    if b"\0" in head and not (is_named_text or head.startswith((b"\xff\xfe", b"\xfe\xff"))):
        raise DataError(
            "this is binary, and starts as none of the formats that can be told by content. "
            f"Name its format with --from: {', '.join(SOURCES)}.",
            file=file.name,
        )
    return "csv" if _is_table(file, options) else "text"


def _is_table(file: InputFile, options: Mapping[str, Any]) -> bool:
    from recordmill.io_connectors.formats.csv.telling import is_table

    if options.keys() - load(SOURCES["text"]).model_fields.keys():
        return True
    with open_input(file, compression.detect(file.head())) as stream:
        head = stream.read(_TEXT_HEAD_BYTES)
    return is_table(head, is_all=len(head) < _TEXT_HEAD_BYTES)


def reader_options(path: str, format: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The config step that reads `path`."""
    format = format_of(path, format, options)
    if format not in SOURCES:
        raise ConfigError(f"unknown format '{format}'. {suggestion(format, SOURCES)}")
    if format == "checkpoint" and "tensor" not in options:
        raise ConfigError(
            "this is a checkpoint. Choose a tensor with -O tensor=NAME; `recordmill inspect` lists "
            "them. For event files beside it, add --from events."
        )
    if format == "sql":
        url = path if "://" in path or _DATABASE.match(path) else f"sqlite:///{absolute(path)}"
        return {"type": "read_sql", "url": url, **options}
    return {"type": f"read_{format}", _location_key(format): path, **options}


def writer_options(path: str, format: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The config step that writes `path`."""
    format = format or _table_format(path, options) or "tfrecord"
    if format not in SINKS:
        raise ConfigError(f"unknown format '{format}'. {suggestion(format, SINKS)}")
    return {"type": f"write_{format}", _location_key(format): path, **options}


def open_source(
    path: str, format: str | None = None, options: Mapping[str, Any] | None = None
) -> tuple[str, Source]:
    """The format of `path`, and a source that reads it."""
    step = reader_options(path, format, options or {})
    format = step.pop("type").removeprefix("read_")
    return format, load(SOURCES[format])(**step)


def open_paths(paths: Sequence[str], format: str | None, options: Mapping[str, Any]) -> Source:
    """One source for files of one format."""
    if not paths:
        raise ConfigError("the list of paths is empty.")
    steps = [reader_options(path, format, options) for path in paths]
    kind = steps[0]["type"]
    for path, step in zip(paths, steps, strict=True):
        if "path" not in step:
            raise ConfigError(f"{step['type']} takes one table, and no list.")
        if step["type"] != kind:
            raise ConfigError(
                f"{paths[0]} needs {kind}, and {path} needs {step['type']}. Open them one by one."
            )
    source: Source = load(SOURCES[kind.removeprefix("read_")])(**{**options, "path": paths})
    return source
