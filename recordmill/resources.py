"""What a run may use of the machine."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, field

from recordmill import machine
from recordmill.errors import ConfigError
from recordmill.sizes import Sizes

_MB = 10**6


@dataclass(frozen=True, kw_only=True)
class Resources:
    """The cores and the memory of one run, and the sizes that its tasks work in.

    The driver fixes one for a run, and every task runs with it, in whichever process. It is
    ambient, because a user's own source or sink is called with no argument for it: read it with
    `current()`, and set it with `in_use()`.

    Only `sizes` can change a job's output. The other fields decide where and when tasks run.
    """

    workers: int | None = None
    """The most tasks that run at once. None is one for each core."""
    memory: int | None = None
    """The budget of the whole run, in bytes. None is what the machine or the container has."""
    sizes: Sizes = field(default_factory=Sizes)

    # What the budget is charged, in bytes. docs/scaling.md has the peaks that were measured.
    driver_memory: int = 300 * _MB
    task_memory: int = 400 * _MB
    process_memory: int = 150 * _MB
    """The interpreter and the libraries of a worker process."""

    # The least input, in bytes, that repays the start of worker processes.
    gil_bound_input: int = 256 << 10
    """For a job with an operator that holds the GIL."""
    many_workers_input: int = 128 << 20
    """For any job on `many_workers` or more. The input counts once for each stage."""
    many_workers: int = 4
    """Any task holds the GIL for up to a third of its time, so this many threads queue for it."""

    def __post_init__(self) -> None:
        least = self.driver_memory + self.task_memory
        if self.memory is not None and self.memory < least:
            raise ConfigError(
                f"{self.memory / _MB:,.0f} MB is too little for the driver and one task. "
                f"Give at least {-(-least // _MB)}MB.",
                key="memory",
            )

    def slots(self, in_processes: bool = False) -> int:
        """How many tasks run at once: one for each worker, as far as the budget goes."""
        limit = machine.memory()
        spare = min(self.memory or limit, limit) - self.driver_memory
        per_task = self.task_memory + (self.process_memory if in_processes else 0)
        return max(1, min(self.workers or machine.cores(), spare // per_task))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        previous = current()
        _current.set(self)
        try:
            yield
        finally:
            _current.set(previous)


_current = contextvars.ContextVar("resources", default=Resources())  # noqa: B039


def current() -> Resources:
    return _current.get()


def sizes() -> Sizes:
    return _current.get().sizes
