"""Rows of growing files, as they arrive: what `cat --follow` shows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from recordmill import resources
from recordmill.batches import window
from recordmill.contracts import Context
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.formats.tfrecord import framing
from recordmill.io_connectors.formats.tfrecord.decoder import NOT_AN_EXAMPLE, ExampleDecoder
from recordmill.io_connectors.formats.tfrecord.events import Event, is_event_file, scalar_rows
from recordmill.io_connectors.formats.tfrecord.inference import Findings
from recordmill.io_connectors.formats.tfrecord.source import RAW_COLUMN, TFRecordSource
from recordmill.io_connectors.storage.listing import is_side_file
from recordmill.loaders.compat.directory import DirectoryLoader, TFRecordLoader
from recordmill.loaders.events import EventLoader
from recordmill.options import absolute
from recordmill.schema import parse_schema

_POLL_SECONDS = 0.25
_BATCH_RECORDS = 1024


class _Rows:
    """A loader whose entries are batches of rows."""

    def __init__(
        self, path: str, loader: Any, decode: Callable[[list[Any], str], pa.RecordBatch]
    ) -> None:
        self._file, self._loader, self._decode = storage.display(path), loader, decode
        self.finish = loader.finish

    def load(self) -> Iterator[pa.RecordBatch]:
        return (self._decode(entries, self._file) for entries in self._groups())

    def _groups(self) -> Iterator[list[Any]]:
        held, size = [], 0
        try:
            for entry in self._loader.load():
                held.append(entry)
                size += len(entry.payload if isinstance(entry, Event) else entry)
                if len(held) == _BATCH_RECORDS or size >= resources.sizes().batch:
                    yield held
                    held, size = [], 0
        except DataError:
            # The sound records before the damage are still shown.
            if held:
                yield held
            raise
        if held:
            yield held


class _Examples:
    """Decodes records with the types that all records so far call for."""

    def __init__(self, source: TFRecordSource) -> None:
        self._record = source.record
        self._declared = parse_schema(source.declared or {})
        self._findings = Findings()

    def __call__(self, payloads: list[bytes], file: str) -> pa.RecordBatch:
        array = pa.array(payloads, pa.binary())
        if self._record == "raw":
            return pa.record_batch({RAW_COLUMN: array})
        frames = framing.Frames(framing.frame(array).cast(pa.binary()), file, 0, 0)
        sequence = self._record != "example"
        self._findings.observe(frames, sequence)
        if self._findings.look_foreign:
            raise DataError(NOT_AN_EXAMPLE, file=file)
        decoder = ExampleDecoder(self._findings.schema(self._declared), sequence=sequence)
        batch, faults = decoder.decode_leniently(frames.array, framed=True)
        if faults:
            raise DataError(faults[0].reason, file=file, column=faults[0].column)
        return batch


def follow(
    path: str, format: str | None, options: Mapping[str, Any], limit: int | None, context: Context
) -> Iterator[pa.RecordBatch]:
    """The rows of a file or of a folder's files. Waits for more until `limit` is reached."""
    if format not in (None, "tfrecord", "events"):
        raise ConfigError(f"--follow reads tfrecord and events, not '{format}'.")
    if unknown := sorted(options.keys() - {"schema", "record"}):
        raise ConfigError("--follow takes only `schema` and `record`.", key=unknown[0])
    batches = _arriving(absolute(path), format, options, context)
    return batches if limit is None else window(batches, 0, limit)


def _arriving(
    path: str, format: str | None, options: Mapping[str, Any], context: Context
) -> Iterator[pa.RecordBatch]:
    examples = _Examples(TFRecordSource(path=[path], **options))
    while not (files := _files(path)):
        time.sleep(_POLL_SECONDS)
    named = any(map(is_event_file, files))
    events = format == "events" or (format is None and named)
    if events and options:
        raise ConfigError("event files take no options with --follow.", key=next(iter(options)))

    def open_file(file: str) -> _Rows:
        if events:
            return _Rows(file, EventLoader(file), scalar_rows)
        return _Rows(file, TFRecordLoader(file), examples)

    def wanted(file: str) -> bool:
        return file in files and (is_event_file(file) or not (events and named))

    loader = DirectoryLoader(storage.parent_of(min(files)), open_file, wanted)
    while True:
        yield from loader.load()
        if loader.out_of_order_writes_detected:
            loader.out_of_order_writes_detected = False
            context.warn("an earlier file was written to. Its late data is not shown.")
        time.sleep(_POLL_SECONDS)
        files = _files(path)


def _files(path: str) -> set[str]:
    # Listed twice, as a listing can miss a file that is older than one it shows.
    newest = max(_listed(path), default="")
    return {file for file in _listed(path) if file <= newest}


def _listed(path: str) -> set[str]:
    facts = storage.info(path)
    if facts is None:
        reason = "no such file or folder, or it was deleted. --follow takes no glob."
        raise DataError(reason, file=storage.display(path))
    if facts["type"] != "directory":
        return {path}
    entries = {n: f for n, f in storage.children(path).items() if not is_side_file(n)}
    files = {f"{path}/{name}" for name, facts in entries.items() if facts["type"] != "directory"}
    if entries and not files:
        reason = f"this holds only folders, such as '{min(entries)}'. Follow one of them."
        raise DataError(reason, file=storage.display(path))
    return files
