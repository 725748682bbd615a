"""Keeping Beam from printing what a run reports itself, or what is no failure at all."""

from __future__ import annotations

import contextlib
import functools
import logging
import re
import threading
import traceback
from collections.abc import Iterator

_WORKER_LOGGERS = ("common", "worker.sdk_worker", "worker.data_plane", "worker.operations")
_OUR_TASK = re.compile(r"recordmill[/.](engine/runtime/|pipelines/beam/lowering|errors)")
_WORKER_THREADS = ("run_worker", "read_grpc_client_inputs", "read_state")


@contextlib.contextmanager
def quiet_beam() -> Iterator[None]:
    """A program that has set up logging still gets Beam's other records."""
    _drop_echoes()
    # Beam's first record would give the program a handler that it never asked for.
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: "apache_beam" not in record.pathname)
    if not logging.root.handlers:
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


@contextlib.contextmanager
def not_interactive() -> Iterator[None]:
    """In a notebook, Beam would load its interactive mode, which fails beside pandas 3."""
    from apache_beam import pipeline

    hooks = pipeline.alter_label_if_ipython, pipeline.is_in_ipython
    # The second would import IPython, only to leave a temporary folder behind in it.
    pipeline.alter_label_if_ipython, pipeline.is_in_ipython = lambda *_: None, lambda: False
    try:
        yield
    finally:
        pipeline.alter_label_if_ipython, pipeline.is_in_ipython = hooks


@functools.cache
def _drop_echoes() -> None:
    """For good, since Beam's threads end in their own time after a run."""
    for name in _WORKER_LOGGERS:
        logging.getLogger(f"apache_beam.runners.{name}").addFilter(_is_no_echo)
    previous = threading.excepthook

    def report(event: threading.ExceptHookArgs) -> None:
        # A worker in this process learns that the job is over by losing its connection.
        is_worker = event.thread and event.thread.name.startswith(_WORKER_THREADS)
        if not (is_worker and event.exc_type.__module__.startswith("grpc")):
            previous(event)

    threading.excepthook = report


def _is_no_echo(record: logging.LogRecord) -> bool:
    """A task's failure reaches the caller as an error. Logging it too would print a traceback."""
    if record.levelno < logging.ERROR or logging.root.isEnabledFor(logging.DEBUG):
        return True
    failure = record.exc_info[1] if record.exc_info else None
    if type(failure).__module__.startswith("grpc"):
        return False
    stack = traceback.format_exception(failure) if failure else []
    return not _OUR_TASK.search("".join([record.getMessage(), *stack]))
