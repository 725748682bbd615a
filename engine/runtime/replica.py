"""One process that builds a model once, and then answers calls. Both of its ends are here."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from recordmill.engine.runtime import worker_process
from recordmill.engine.runtime.process_pool import this_driver
from recordmill.errors import RecordmillError

# A cluster's worker is never told that a run is over.
_IDLE_SECONDS = 600
_START = "import sys; sys.path[:] = sys.argv[2:]; from {} import serve; serve(int(sys.argv[1]))"


class CallFailedError(Exception):
    """The model raised, hung or crashed. `kind` says which, and never quotes a row."""

    def __init__(self, kind: str, text: str = "") -> None:
        super().__init__(kind, text)
        self.kind, self.text = kind, text


class Replica:
    """It starts at the first call, and again after a crash. It ends with this object.

    `shipment` is a pickled `build(device)`, which gives the function to call.
    """

    def __init__(self, shipment: Any, device: str | None, environment: Mapping[str, str]) -> None:
        self._start_with = shipment, device
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._stop: Callable[[], Any] = lambda: None

    def call(self, argument: Any, timeout: float | None, heartbeat: Callable[[], None]) -> Any:
        try:
            if self._process is None or self._process.poll() is not None:
                self._start(heartbeat)
            return self._ask(argument, timeout, heartbeat)
        except CallFailedError:
            raise
        except BaseException:
            self._stop()
            raise

    def _start(self, heartbeat: Callable[[], None]) -> None:
        ours, theirs = socket.socketpair()
        environment = {**self._environment, **os.environ}
        with theirs:
            words = [sys.executable, "-c", _START.format(__name__), str(theirs.fileno()), *sys.path]
            self._process = subprocess.Popen(words, pass_fds=[theirs.fileno()], env=environment)
        self._connection = Connection(ours.detach())
        self._stop = weakref.finalize(self, _end, self._process, self._connection)
        try:
            self._ask(
                (replace(this_driver(environment), modules=()), *self._start_with), None, heartbeat
            )
        except CallFailedError as failure:
            raise RecordmillError(
                f"it could not be built: it {failure.kind}{failure.text}"
            ) from None

    def _ask(self, argument: Any, timeout: float | None, heartbeat: Callable[[], None]) -> Any:
        assert self._process
        try:
            self._connection.send(argument)
            deadline = time.monotonic() + (timeout or float("inf"))
            while not self._connection.poll(min(0.25, max(deadline - time.monotonic(), 0))):
                heartbeat()
                if time.monotonic() >= deadline:
                    self._stop()
                    raise CallFailedError(f"took longer than `timeout` ({timeout:g} s)")
                # A child of its own may keep the connection open.
                if self._process.poll() is not None and not self._connection.poll():
                    raise EOFError
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            self._stop()
            how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            raise CallFailedError(f"ended its process ({how})") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _end(process: subprocess.Popen[bytes], connection: Connection) -> None:
    process.kill()
    process.wait()
    connection.close()


def serve(descriptor: int) -> None:
    """The process's own end."""
    signal.signal(signal.SIGINT, lambda *_: None)
    connection = Connection(descriptor)
    function: Any = None

    def answer(argument: Any) -> Any:
        nonlocal function
        if function is not None:
            return function(argument)
        driver, shipment, device = argument
        worker_process.initialize(driver)
        shipment.install_definitions()
        function = pickle.loads(shipment.pickled)(device)
        return None

    while connection.poll(_IDLE_SECONDS):
        try:
            argument = connection.recv()
        except EOFError:
            return
        try:
            result = answer(argument)
        except (CallFailedError, RecordmillError) as failure:
            result = failure
        except Exception as failure:
            result = CallFailedError(f"raised {type(failure).__name__}", f": {failure}")
        sys.stdout.flush()
        connection.send(result)
