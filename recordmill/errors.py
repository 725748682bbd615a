"""Every error that recordmill raises on purpose. They pickle, so they cross workers whole."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any


class RecordmillError(Exception):
    """A failure with a message meant for the user. The command line prints it and exits."""

    exit_code = 1

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take keyword arguments, which the default pickling would drop.
        return _restore, (type(self), self.args, self.__dict__)


def _restore(
    kind: type[RecordmillError], args: tuple[Any, ...], facts: dict[str, Any]
) -> RecordmillError:
    error = kind.__new__(kind)
    error.args = args
    error.__dict__.update(facts)
    return error


def _located(reason: str, *places: str | None) -> str:
    where = ", ".join(place for place in places if place)
    return f"{where}: {reason}" if where else reason


class ConfigError(RecordmillError):
    """A bad option, config or command line, found before any work.

    `key` is the path to the option at fault. The config loader turns it into a file and line.
    """

    exit_code = 2

    def __init__(
        self,
        reason: str,
        *,
        key: str | tuple[str | int, ...] = (),
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.key = (key,) if isinstance(key, str) else key
        self.file = file
        self.line = line

    def __str__(self) -> str:
        key = ".".join(map(str, self.key))
        line = f"line {self.line}" if self.line else None
        return _located(self.reason, self.file, line, f"key '{key}'" if key else None)


class ShardingNotFoundError(ConfigError):
    """The input cannot be shared out by file."""


class DataError(RecordmillError):
    """Input that cannot be read or written as it is.

    Lines and records count from 1, byte offsets from 0. `reason` says what to do about it.
    """

    def __init__(
        self,
        reason: str,
        *,
        file: str | None = None,
        line: int | None = None,
        record: int | None = None,
        offset: int | None = None,
        column: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.file = file
        self.line = line
        self.record = record
        self.offset = offset
        self.column = column

    def __str__(self) -> str:
        numbers = {"line": self.line, "record": self.record, "byte offset": self.offset}
        return _located(
            self.reason,
            self.file,
            *(f"{name} {value}" for name, value in numbers.items() if value is not None),
            None if self.column is None else f"column '{self.column}'",
        )


class WrongGuessError(RecordmillError):
    """The data does not fit a plan that was guessed from a sample. Survey it and start again."""


class LostEntryError(RecordmillError):
    """An entry of the cache is gone or damaged. Plan again without it."""


class StorageError(RecordmillError):
    """A file, folder or service could not be read or written."""

    is_resumable = False
    """Whether what the job has staged is still sound, and worth its space."""


class OutputConflictError(RecordmillError):
    """The output holds another dataset, or another run is writing it."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or lists the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    names = list(by_folded.values())
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else '.'}"
