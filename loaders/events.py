"""Following a TensorBoard event file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.formats.tfrecord.events import Event, is_event_file, parse_event
from recordmill.loaders.compat.directory import TFRecordLoader

__all__ = ["Event", "EventLoader", "is_event_file"]


class EventLoader:
    """The events of one growing file. A half-written one is left for later."""

    def __init__(self, path: Any) -> None:
        self._file = storage.display(str(path))
        self._records = TFRecordLoader(path)
        self._count = 0

    def load(self) -> Iterator[Event]:
        for payload in self._records.load():
            self._count += 1
            try:
                event = parse_event(payload)
            except DataError as error:
                raise DataError(error.reason, file=self._file, record=self._count) from None
            yield event

    def finish(self) -> None:
        self._records.finish()
