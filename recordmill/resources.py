"""What a run may use of the machine."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, field

from recordmill.sizes import Sizes


@dataclass(frozen=True, kw_only=True)
class Resources:
    """The driver fixes one for a run, and every task runs with it, in whichever process.

    It is ambient, since a user's own source or sink is called with no room for it.
    """

    workers: int | None = None
    """How many tasks run at once. None is one for each core."""
    memory: int | None = None
    """The budget of the whole run, in bytes. None is what the machine has."""
    sizes: Sizes = field(default_factory=Sizes)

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
