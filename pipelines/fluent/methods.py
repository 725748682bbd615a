"""Each step as a function: from Python's arguments to a `Call`."""

from __future__ import annotations

import inspect
import types
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from recordmill.batches import no_rows
from recordmill.engine.user_code.captured import as_function
from recordmill.errors import ConfigError
from recordmill.io_connectors.in_process import read_all
from recordmill.options import INPUT_NAMES, options_holding
from recordmill.pipelines.config.includes import INCLUDE
from recordmill.pipelines.config.step_graph import STEP_TYPES
from recordmill.pipelines.fluent import signatures
from recordmill.pipelines.fluent.calls import Call, Reference, plain

if TYPE_CHECKING:
    from recordmill.pipelines.fluent.values import Job, Rows

READERS = sorted(name for name in STEP_TYPES if name.startswith("read_"))
METHODS = sorted({*STEP_TYPES, INCLUDE}.difference(READERS))


class StepFunction:
    """A reader's function or another step's method. Its class is imported only once it is used."""

    def __init__(self, step_type: str) -> None:
        self.__name__ = self.__qualname__ = step_type

    def __get__(self, rows: Rows | None, _: type) -> Any:
        return self if rows is None else types.MethodType(self, rows)

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        return signatures.docstring_of(self.__name__)

    @property
    def __signature__(self) -> inspect.Signature:
        return signatures.signature_of(self.__name__)

    def __repr__(self) -> str:
        return f"<step {self.__name__}>"

    def __call__(self, *arguments: Any, **keywords: Any) -> Rows | Job:
        from recordmill.pipelines.fluent.values import reference_to, value_of

        step_type, unnamed = self.__name__, []
        inputs: list[Reference] = []
        for argument in arguments:
            several = argument if isinstance(argument, list | tuple) and argument else [argument]
            references = [reference_to(one) for one in several]
            if all(references):
                inputs += filter(None, references)
            else:
                unnamed.append(argument)
        options = _options(step_type, unnamed, keywords)
        frame = _table(options) if step_type == "read_frame" else None
        options = {key: reference_to(value) or _plain(key, value) for key, value in options.items()}
        aliases = _aliases(step_type, options, inputs)
        options = {"type": step_type, **options}
        return value_of(Call(options=options, inputs=inputs, aliases=aliases, frame=frame))


def _options(step_type: str, unnamed: list[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    main = signatures.main_option(step_type)
    if unnamed[bool(main) :] or (unnamed and main in keywords):
        allowed = f"only `{main}`, and only once," if main else "no option"
        raise ConfigError(f"{step_type} takes {allowed} with no name. Name the others.")
    for key in keywords.keys() & {"type", "input"}:
        raise ConfigError(
            "unknown key. A method's input is the value that it is called on.", key=key
        )
    named = {
        key.rstrip("_") if signatures.argument_name(key.rstrip("_")) == key else key: value
        for key, value in keywords.items()
        if value is not None
    }
    return ({main: unnamed[0]} if main and unnamed else {}) | named


def _plain(key: str, value: Any) -> Any:
    if key == "function":
        return as_function(value)
    # The user's function gets its arguments as they are.
    return dict(value) if key == "arguments" and isinstance(value, Mapping) else plain(value)


def _aliases(step_type: str, options: dict[str, Any], inputs: list[Reference]) -> list[str]:
    for key in options_holding(signatures.kind_of(step_type), INPUT_NAMES):
        given = options.get(key)
        if isinstance(given, list):
            given = options[key] = {f"input_{n}": value for n, value in enumerate(given, 1)}
        if isinstance(given, dict):
            if len(given) != len(inputs):
                raise ConfigError(f"should have one for each of the {len(inputs)} inputs.", key=key)
            return list(given)
    return []


def _table(options: dict[str, Any]) -> pa.Table:
    """Takes the frame out of the options. A stream is read only once, and a frame may change."""
    if signatures.FRAME not in options:
        raise ConfigError("this key is required.", key=signatures.FRAME)
    frame = options.pop(signatures.FRAME)
    own = {key: plain(value) for key, value in options.items() if key != "name"}
    source = signatures.kind_of("read_frame")(**own).with_frame(frame, "the frame")
    plan = source.plan()
    return pa.Table.from_batches([*read_all(source, plan)] or [no_rows(plan.schema)])
