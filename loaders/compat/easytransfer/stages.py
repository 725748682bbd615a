"""Queue mode: stages whose threads call `process` between standard queues."""

from __future__ import annotations

import abc
import contextlib
import contextvars
import enum
import queue
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from recordmill.errors import ConfigError
from recordmill.options import require_at_least

_POLL_SECONDS = 0.05
# A failure spreads from stage to stage along their queues, so other chains never see it.
_broken: weakref.WeakKeyDictionary[Any, BaseException] = weakref.WeakKeyDictionary()


class _Marker(enum.Enum):
    END = enum.auto()


END = _Marker.END
"""Follows the last item on a queue. No data equals it, and it survives pickling."""


class EndOfDataError(IndexError):
    """Ends a stage that has no input queue. Any other `IndexError` is a failure."""


class Row(dict[str, Any]):
    """One row from a reader, which a writer must not take for a batch."""


class Stage(abc.ABC):
    """Calls `process` on each item, or on lists of up to `batch_size`, and forwards results."""

    def __init__(
        self,
        job_name: str,
        thread_num: int = 1,
        input_queue: Any = None,
        output_queue: Any = None,
        batch_size: int = 1,
    ) -> None:
        require_at_least(1, thread_num=thread_num, batch_size=batch_size)
        self.job_name, self.input_queue, self.output_queue = job_name, input_queue, output_queue
        self._queues = [given for given in (input_queue, output_queue) if given is not None]
        self._gathered, self._running = batch_size, thread_num
        self._threads: list[threading.Thread] = []
        self._taking, self._leaving = threading.Lock(), threading.Lock()
        self._ended = False
        self._failure: BaseException | None = None

    @abc.abstractmethod
    def process(self, item: Any, /) -> Any:
        """The result for one item, or None to forward nothing."""

    def close(self) -> None:  # noqa: B027
        """Releases what the stage holds."""

    def start(self) -> None:
        if not self._threads:
            self._threads = [
                threading.Thread(
                    target=contextvars.copy_context().run,
                    args=(self._work,),
                    name=self.job_name,
                    daemon=True,
                )
                for _ in range(self._running)
            ]
            for thread in self._threads:
                thread.start()

    def wait(self) -> None:
        """Waits for the threads. Raises `RuntimeError` if a failure stopped them."""
        for thread in self._threads:
            thread.join()
        if self._failure:
            raise RuntimeError(f"{self.job_name} stopped: {self._failure}") from self._failure

    def results(self) -> Iterator[Any]:
        """Starts the stage and yields what reaches its output queue."""
        if self.output_queue is None:
            raise ConfigError("is needed to collect results", key="output_queue")
        self.start()
        while not self._failure:
            try:
                item = self.output_queue.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if item is END:
                break
            yield item
        self.wait()

    def _work(self) -> None:
        try:
            for item in self._items():
                try:
                    result = self.process(item)
                except EndOfDataError:
                    if self.input_queue is not None:
                        raise
                    break
                if result is not None:
                    self._put(result)
            with self._leaving:
                self._running -= 1
                if not self._running:
                    self._put(END)
        except BaseException as failure:
            self._failure = self._failure or failure
            for attached in self._queues:
                _broken.setdefault(attached, failure)

    def _check(self) -> None:
        for failure in (self._failure, *map(_broken.get, self._queues)):
            if failure:
                raise failure

    def _items(self) -> Iterator[Any]:
        while self.input_queue is None:
            self._check()
            yield None
        while items := self._take():
            yield items if self._gathered > 1 else items[0]

    def _take(self) -> list[Any]:
        items: list[Any] = []
        with self._taking:
            while not self._ended and len(items) < self._gathered:
                self._check()
                with contextlib.suppress(queue.Empty):
                    if (item := self.input_queue.get(timeout=_POLL_SECONDS)) is END:
                        self._ended = True
                    else:
                        items.append(item)
        return items

    def _put(self, item: Any) -> None:
        while self.output_queue is not None:
            self._check()
            with contextlib.suppress(queue.Full):
                self.output_queue.put(item, timeout=_POLL_SECONDS)
                return
