"""The calls that made a lazy value, and the config that they stand for."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import itertools
import os
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import recordmill
from recordmill.engine.logical.binder import Binder
from recordmill.errors import ConfigError
from recordmill.pipelines.config.document import Document
from recordmill.pipelines.config.includes import Scope, add_written
from recordmill.pipelines.config.resolved import Config
from recordmill.pipelines.config.step_graph import WrittenStep
from recordmill.schema import describe_schema, type_name

_numbers = itertools.count()


class Reference(NamedTuple):
    """The rows of a call, or one of their parts."""

    call: Call
    part: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Call:
    """One step, as a method was given it. It becomes one entry of a config's `steps`."""

    options: Mapping[str, Any]
    """As in a config, but with a `Reference` wherever that would name a step."""
    inputs: Sequence[Reference] = ()
    aliases: Sequence[str] = ()
    """What its options call the inputs."""
    frame: pa.Table | None = None
    place: tuple[str | None, int | None] = field(default_factory=lambda: _caller())
    number: int = field(default_factory=_numbers.__next__)

    # What checking it has found out, which spares the checks of later calls. A run uses none.
    specs: list[tuple[dict[str, Any], Any]] = field(default_factory=list)
    source_plans: dict[str, Any] = field(default_factory=dict)
    binder: Binder = field(default_factory=Binder)

    @property
    def references(self) -> list[Reference]:
        named = (value for value in self.options.values() if isinstance(value, Reference))
        return [*self.inputs, *named]

    @contextlib.contextmanager
    def locating(self) -> Iterator[None]:
        """Gives a `ConfigError` the line of the call, even if a later call raises it."""
        try:
            yield
        except ConfigError as error:
            if error.file is None:
                error.file, error.line = self.place
            raise


def _caller() -> tuple[str | None, int | None]:
    for frame, line in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] != recordmill.__name__:
            return frame.f_code.co_filename, line
    return None, None


def plain(value: Any) -> Any:
    """A copy of an option's value, spelt as a config would have it."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, pa.Schema):
        return describe_schema(value)
    if isinstance(value, list | tuple | range | np.ndarray) and not isinstance(value, Reference):
        return list(map(plain, value))
    if isinstance(value, pa.DataType):
        return type_name(value)
    if isinstance(value, datetime.timedelta):
        return f"{value / datetime.timedelta(milliseconds=1):.17g}ms"
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Listed:
    """Some calls with all that they read, in the order in which they were made."""

    def __init__(self, ends: Sequence[Call], is_for_checks: bool = False) -> None:
        self.calls = sorted(_with_all_above(ends), key=lambda call: call.number)
        self.names: dict[Call, str] = {}
        self.entries: dict[Call, dict[str, Any]] = {}
        """As a config file has them."""
        self._steps: list[WrittenStep] = []
        for previous, call in itertools.pairwise([None, *self.calls]):
            assert call
            self._add(call, previous, is_for_checks)

    def _add(self, call: Call, previous: Call | None, is_for_checks: bool) -> None:
        entry = {"type": call.options["type"]}
        inputs = list(map(self.name_of, call.inputs))
        if call.aliases and set(call.aliases) != set(inputs):
            entry["input"] = dict(zip(call.aliases, inputs, strict=True))
        elif inputs and list(call.inputs) != [Reference(previous or call)]:
            entry["input"] = inputs if inputs[1:] else inputs[0]
        for key, value in call.options.items():
            entry[key] = self.name_of(value) if isinstance(value, Reference) else _escaped(value)
        self.entries[call], start = entry, len(self._steps)
        with call.locating():
            add_written(self._steps, entry, Scope(Document(None), {}, {}))
        if call.options["type"] != "include":
            specs = call.specs if is_for_checks else None
            self._steps[start] = dataclasses.replace(
                self._steps[start], locating=call.locating, specs=specs
            )
        self.names[call] = self._steps[-1].name

    def name_of(self, reference: Reference) -> str:
        return ".".join(filter(None, [self.names[reference.call], reference.part]))

    @property
    def frames(self) -> dict[str, pa.Table]:
        return {self.names[call]: call.frame for call in self.calls if call.frame is not None}

    def config(self, **settings: Any) -> Config:
        return Config(steps=self._steps).with_settings(**settings)


def _with_all_above(ends: Sequence[Call]) -> set[Call]:
    found, pending = set(ends), list(ends)
    while pending:
        new = {reference.call for reference in pending.pop().references} - found
        found |= new
        pending += new
    return found


def _escaped(value: Any) -> Any:
    """Python has no `${parameters}`."""
    if type(value) is dict:
        return {key: _escaped(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_escaped, value))
    return re.sub(r"\$(?=\{[^{}]*\})", "$$", value) if type(value) is str else value
