"""The start of a worker process. It imports little, so that Ctrl-C is disarmed early."""

from __future__ import annotations

import gc
import importlib
import logging
import os
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_WATCH_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class Driver:
    """What a worker takes over from the driver, besides `sys.path` and the working directory."""

    pid: int
    environment: Mapping[str, str]
    gc_threshold: tuple[int, ...]
    disabled_logging: int
    hides_pandas: bool
    modules: Sequence[str]


def initialize(driver: Driver) -> None:
    """Makes this process behave as the driver does, and end when the driver does."""
    # A terminal sends Ctrl-C to all of us, and the driver decides what follows.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=_exit_with, args=(driver.pid,), daemon=True).start()
    os.environ.clear()
    os.environ.update(driver.environment)
    logging.disable(driver.disabled_logging)
    # Imports make many objects and no garbage.
    gc.disable()
    from recordmill import pandas_import

    if driver.hides_pandas:
        pandas_import.hide_from_arrow()
    for module in driver.modules:
        importlib.import_module(module)
    gc.freeze()
    gc.set_threshold(*driver.gc_threshold)
    gc.enable()


def _exit_with(driver_pid: int) -> None:
    while os.getppid() == driver_pid:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
