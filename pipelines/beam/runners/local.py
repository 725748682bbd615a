"""Running on this machine."""

from __future__ import annotations

import contextlib
import logging
import shlex
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from apache_beam.options.pipeline_options import DirectOptions

from recordmill.errors import RecordmillError
from recordmill.pipelines.beam.runners.base import Runner, RunnerError, cpu_count, parsed

# These threads of Beam's may also fail when a worker dies, and would print a traceback.
_READERS_OF_WORKERS = ("beam_control_read", "read_grpc_client_inputs")


class LocalRunner(Runner):
    """Beam's FnApiRunner, on threads in this process.

    Beam's DirectRunner would download Prism where it can, and so differ from machine to machine.
    Threads beat processes here: the kernels release the GIL, and Beam is imported only once.
    """

    is_local = True

    def __init__(self, flags: Sequence[str], workers: int | None) -> None:
        self._processes = parsed(flags, DirectOptions).direct_running_mode == "multi_processing"
        # In that mode Beam would start the workers with a command of its own.
        mode = ["--direct_running_mode=in_memory"] if self._processes else []
        super().__init__([f"--direct_num_workers={workers or cpu_count()}", *flags, *mode])
        if not self._processes:
            self.threads = parsed(self.flags, DirectOptions).direct_num_workers or cpu_count()

    def beam_runner(self) -> Any:
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner, fn_runner
        from apache_beam.transforms.environments import SubprocessSDKEnvironment

        logging.getLogger(fn_runner.__name__).addFilter(_not_about_running_mode)
        if not self._processes:
            return FnApiRunner()
        command = (
            f"exec {shlex.quote(sys.executable)} -m apache_beam.runners.worker.sdk_worker_main"
        )
        # Each worker prints dozens of log lines, and every traceback.
        quiet = "" if logging.getLogger().isEnabledFor(logging.ERROR) else " 2>/dev/null"
        return FnApiRunner(SubprocessSDKEnvironment.from_command_string(command + quiet))

    @contextlib.contextmanager
    def watching_workers(self, on_death: Callable[[RecordmillError], None]) -> Iterator[None]:
        # When a worker process dies, Beam raises in a thread of this name and then waits for ever.
        previous = threading.excepthook

        def notice(event: threading.ExceptHookArgs) -> None:
            name = event.thread and event.thread.name
            if name == "run_worker":
                on_death(RunnerError(f"a worker process died ({event.exc_value})."))
            elif name not in _READERS_OF_WORKERS:
                previous(event)

        threading.excepthook = notice
        try:
            yield
        finally:
            threading.excepthook = previous


def _not_about_running_mode(record: logging.LogRecord) -> bool:
    # Beam warns that threads gain nothing, which holds only for code that keeps the GIL.
    return "direct_running_mode" not in str(record.msg)
