"""The start of a worker process. It imports little, so that Ctrl-C is disarmed early."""

from __future__ import annotations

import gc
import importlib
import logging
import os
import signal
import threading
import time
from collections.abc import Sequence

_WATCH_SECONDS = 0.2


def initialize(
    driver_pid: int,
    gc_threshold: tuple[int, ...],
    log_level: int,
    hides_pandas: bool,
    modules: Sequence[str],
) -> None:
    """Makes this process behave as the driver does, and end when the driver does."""
    # A terminal sends Ctrl-C to all of us, and the driver decides what follows.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=_exit_with, args=(driver_pid,), daemon=True).start()
    logging.disable(log_level)
    # Imports make many objects and no garbage.
    gc.disable()
    from recordmill import pandas_import

    if hides_pandas:
        pandas_import.hide_from_arrow()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.set_threshold(*gc_threshold)
    gc.enable()


def _exit_with(driver_pid: int) -> None:
    while os.getppid() == driver_pid:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
