"""`read_events`: the scalars of TensorBoard event files."""

from __future__ import annotations

import dataclasses
import itertools
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.tf_messages import DTYPES, Message
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing, list_inputs
from recordmill.io_connectors.formats.tfrecord import framing
from recordmill.io_connectors.formats.tfrecord.splitting import find_cuts

SCHEMA = pa.schema(
    [
        ("file", pa.string()),
        ("wall_time", pa.float64()),
        ("step", pa.int64()),
        ("tag", pa.string()),
        ("value", pa.float64()),
    ]
)
_KINDS = {
    3: "file_version",
    4: "graph_def",
    5: "summary",
    6: "log_message",
    7: "session_log",
    8: "tagged_run_metadata",
    9: "meta_graph_def",
}
# The repeated field in which a tensor without raw content keeps each type.
_VALUE_FIELDS = {
    **dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16"), 7),
    **dict.fromkeys(("float16", "bfloat16"), 13),
    "float32": 5,
    "float64": 6,
    "int64": 10,
    "bool": 11,
    "uint32": 16,
    "uint64": 17,
}


@dataclass(frozen=True)
class Event:
    wall_time: float
    """Seconds since 1970."""
    step: int
    kind: str
    """The name of the Event field that is set, such as `summary` or `file_version`."""
    scalars: tuple[tuple[str, float], ...]
    """Each scalar's tag and value."""
    payload: bytes = dataclasses.field(repr=False)
    """The serialized Event, which also holds any images, histograms and graphs."""


def is_event_file(path: str) -> bool:
    name = storage.name_of(path)
    return "tfevents" in name and not name.endswith(".profile-empty")


def parse_event(payload: bytes) -> Event:
    try:
        event = Message(payload)
        (wall_time,) = struct.unpack("<d", struct.pack("<Q", event.field(1)))
        (step,) = struct.unpack("<q", struct.pack("<Q", event.field(2)))
        scalars = tuple(
            (value.field(1, b"").decode(), number)
            for summary in event.children(5)
            for value in summary.children(1)
            if (number := _scalar(value)) is not None
        )
    except (DecodeError, struct.error, ValueError, TypeError, AttributeError, IndexError):
        raise DataError("this is not a TensorBoard event. Check the path and the format.") from None
    kind = next((name for number, name in _KINDS.items() if event.all(number)), "unknown")
    return Event(wall_time, step, kind, scalars, payload)


def _scalar(value: Message) -> float | None:
    if value.all(2):
        return float(struct.unpack("<f", struct.pack("<I", value.field(2)))[0])
    # Other plugins, such as hparams, fill the tensor with a placeholder.
    plugin = Message(Message(value.field(9, b"")).field(1, b"")).field(1, b"")
    tensor = Message(value.field(8, b""))
    kind = DTYPES.get(tensor.field(1), "")
    sizes = [dimension.field(1) for dimension in Message(tensor.field(2, b"")).children(2)]
    single = not sizes or (plugin == b"scalars" and set(sizes) == {1})
    if plugin not in (b"", b"scalars") or kind not in _VALUE_FIELDS or not single:
        return None
    content = tensor.field(4, b"") or _listed_value(tensor, kind)
    (number,) = np.frombuffer(content, kind)
    return float(number)


def _listed_value(tensor: Message, kind: str) -> bytes:
    """The bytes of the value in a tensor's repeated field. None there means zero."""
    stored = tensor.field(_VALUE_FIELDS[kind]) or 0
    if isinstance(stored, bytes):
        if kind in ("float32", "float64"):
            return stored
        stored = Message(b"\x08" + stored).field(1)  # One packed varint.
    return struct.pack("<Q", stored)[: np.dtype(kind).itemsize]


def scalar_rows(events: Iterable[Event], file: str) -> pa.RecordBatch:
    rows = [
        {"file": file, "wall_time": e.wall_time, "step": e.step, "tag": tag, "value": value}
        for e in events
        for tag, value in e.scalars
    ]
    return pa.RecordBatch.from_pylist(rows, schema=SCHEMA)


@dataclass(frozen=True, kw_only=True)
class EventsSplit(FileSplit):
    first_record: int = 0


class EventsSource(FileSource):
    """Reads TensorBoard scalars as rows of `file`, `wall_time`, `step`, `tag` and `value`."""

    _wire_name = "EventsSource"
    format: ClassVar[str] = "events"

    def _revision(self, *schemas: pa.Schema) -> int:
        # All that followed a damaged length counted as one bad row.
        return 2 if self.max_bad_rows else 1

    def looks_plain(self, head: bytes) -> bool:
        return framing.starts_with_frame(head)

    def list_files(self) -> Listing:
        # A log folder also holds checkpoints and graphs. They go before the files are shared out.
        listing = list_inputs(self.path, self._outputs)
        files = listed = listing.files
        if any(is_event_file(file.path) for file in listed):
            files = [file for file in listed if is_event_file(file.path) or file.path in self.path]
        return Listing(self._own_share(files), None, listing.partition_types)

    def plan_files(self, listing: Listing) -> SourcePlan:
        size = self.split_size(listing)
        by_file = storage.in_parallel(lambda f: self._split(f, size), listing.files, self.path[0])
        return SourcePlan(schema=SCHEMA, splits=list(itertools.chain(*by_file)), inputs={})

    def _split(self, file: InputFile, split_bytes: int) -> list[EventsSplit]:
        codec = self.codec_of(file)
        size = self.content_size(file, codec)
        whole = EventsSplit(input=file, file=file.name, codec=codec, size=size)
        if codec != "none" or file.size <= split_bytes:
            return [whole]
        cuts = list(find_cuts(file, split_bytes))
        if cuts[-1][1] < file.size:
            cuts.append((0, file.size))  # A damaged tail, which reading reports.
        return [
            dataclasses.replace(whole, start=start, end=end, size=end - start, first_record=first)
            for (first, start), (_, end) in itertools.pairwise(cuts)
        ]

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        extent = {"record": split.first_record, "offset": split.start, "end": split.end}
        with open_input(split.input, split.codec) as stream:
            if split.start:
                stream.seek(split.start)
            for frames in framing.read_frames(stream, file=split.file, context=context, **extent):
                events = []
                for row, payload in enumerate(frames.payloads().to_pylist()):
                    try:
                        events.append(parse_event(payload))
                    except DataError as error:
                        frames.reject(row, error.reason, None, context)
                if batch := scalar_rows(events, split.file):
                    yield batch.select(schema.names)
