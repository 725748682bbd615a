"""The worker processes of a local run."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import multiprocessing
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from recordmill import pandas_import
from recordmill.engine.runtime import worker_process
from recordmill.engine.runtime.shipping import Shipment, Shipper
from recordmill.engine.runtime.staging_area import CancelledError, StagingArea
from recordmill.errors import RecordmillError

_log = logging.getLogger(__name__)
_changing_environment = threading.Lock()
# What planning has imported of these, the tasks will want.
_PRELOADED = ("recordmill.engine.", "recordmill.transforms.", "recordmill.io_connectors.")


class WorkerDiedError(RecordmillError):
    """A worker process was killed, or has crashed."""

    is_resumable = True


class ProcessPool:
    """Runs calls in up to `size` new interpreters, which take them from one queue.

    The processes are loky's. They start with the first call, with the driver's environment,
    working directory and `sys.path`, and talk over pipes. None outlives `close`, or the driver.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.clients: set[object] = set()
        """The tasks that are sending batches here just now. They share the queue equally."""
        self._shipper: Shipper | None = None
        self._executor: Any = None
        self._closed = False
        # Python lets a daemon, such as a worker of Celery or of a `Pool`, have no children.
        self._can_start = not multiprocessing.current_process().daemon
        self._lock = threading.RLock()

    @property
    def is_started(self) -> bool:
        return self._executor is not None

    @property
    def is_unused(self) -> bool:
        return self._shipper is None

    def serve(self, staging_area: StagingArea) -> None:
        """Gives the pool to one run. It may have been started before that run had a folder."""
        self._shipper = Shipper(staging_area)

    def start(self) -> None:
        """Returns at once, while the processes import what they need."""
        with self._lock:
            if self._closed:
                raise CancelledError("the job was stopped.")
            if self._executor is None and self._can_start:
                try:
                    self._executor = _new_executor(self.size)
                except (OSError, NotImplementedError):
                    _log.info("no process can be started, so all runs on threads", exc_info=True)
                    self._can_start = False

    def pack(self, function: Callable[..., Any]) -> Shipment | None:
        """The function as `submit` takes it, or None if it can run only in this process."""
        assert self._shipper
        try:
            shipment = self._shipper.pack(function)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError):
            _log.info("work stays in the driver, because it cannot be pickled", exc_info=True)
            return None
        # Each process has an in-memory file system of its own, so a write there would be lost.
        if b"memory://" in shipment.pickled:
            return None
        self.start()
        return shipment if self.is_started else None

    def submit(self, function: Shipment, argument: Any = None) -> Callable[[], Any]:
        """Queues a call. What is returned waits for its result."""
        with self._lock:
            self.start()
            try:
                future = self._executor.submit(_call, function, argument)
            except BrokenExecutor as broken:
                raise _died(broken) from None
        return functools.partial(_result, future)

    def close(self, kill: bool) -> None:
        with self._lock:
            executor, self._executor, self._closed = self._executor, None, True
        if executor:
            executor.shutdown(kill_workers=kill)


def this_driver(environment: Mapping[str, str]) -> worker_process.Driver:
    return worker_process.Driver(
        pid=os.getpid(),
        environment=dict(environment),
        gc_threshold=gc.get_threshold(),
        disabled_logging=logging.root.manager.disable,
        hides_pandas=pandas_import.is_hidden(),
        modules=[name for name in list(sys.modules) if name.startswith(_PRELOADED)],
    )


def _new_executor(size: int) -> Any:
    import loky

    driver = this_driver(os.environ)
    warnings = filter(None, [os.environ.get("PYTHONWARNINGS"), "ignore:resource_tracker"])
    # Set here and not through loky, so that its two helper processes get them too.
    with environment_with(
        # A user's `signal.py` in the working directory must not take the place of Python's.
        PYTHONSAFEPATH="1",
        # A helper frees a killed process's semaphores, and would report them as a leak.
        PYTHONWARNINGS=",".join(warnings),
        # loky would replace a worker that has grown, as one does by loading a vocabulary.
        LOKY_MAX_MEMORY_LEAK_SIZE="1e18",
    ):
        executor = loky.ProcessPoolExecutor(
            size, initializer=worker_process.initialize, initargs=(driver,)
        )
        executor.submit(int)
    return executor


@contextlib.contextmanager
def environment_with(**values: str) -> Iterator[None]:
    """For the processes that are started in this block."""
    with _changing_environment:
        before = {name: os.environ[name] for name in values if name in os.environ}
        os.environ.update(values)
        try:
            yield
        finally:
            for name in values:
                del os.environ[name]
            os.environ.update(before)


def _result(future: Future[bytes]) -> Any:
    try:
        return pickle.loads(future.result())
    except BrokenExecutor as broken:
        raise _died(broken) from None


def _died(broken: BrokenExecutor) -> WorkerDiedError:
    codes = re.search(r"exit codes of the workers are \{(\w+)", str(broken))
    how = f" ({codes[1]})" if codes else ""
    return WorkerDiedError(
        f"a worker process died{how}. If memory ran out, set a lower --memory or --workers."
    )


def _call(function: Shipment, argument: Any) -> bytes:
    """Runs in a worker. loky's own pickler would send the classes of `__main__` back by value."""
    try:
        return pickle.dumps(_unpacked(function)(argument), pickle.HIGHEST_PROTOCOL)
    finally:
        if sys.stdout:
            sys.stdout.flush()


@functools.lru_cache(maxsize=4)
def _unpacked(function: Shipment) -> Any:
    function.install_definitions()
    return pickle.loads(function.pickled)
