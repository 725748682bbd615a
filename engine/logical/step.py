"""The contract of a step: its options, and `bind`. A step declares, and the planner decides."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeVar, dataclass_transform

import pyarrow as pa
import pydantic
import pydantic.dataclasses

from recordmill.contracts import Sink
from recordmill.engine.logical.bound_step import BoundStep
from recordmill.options import OPTION_RULES, as_config_error, options_holding
from recordmill.wire_names import wire_name

if TYPE_CHECKING:
    # What `recordmill.transforms` exports is each step joined with this class.
    from apache_beam import PTransform as _Base
else:
    _Base = abc.ABC

_StepClass = TypeVar("_StepClass", bound="type[Step]")
# Building later would put pydantic's own __init__ back.
_RULES = OPTION_RULES | pydantic.ConfigDict(defer_build=False)


@dataclass(frozen=True, kw_only=True)
class RowFacts:
    """How a step's rows relate to those of its inputs. The defaults promise nothing."""

    ids: Literal["kept", "derived", "by key", "new"] = "new"
    """A result keeps its input row's id, has one made from that id or from its key, or neither."""
    count: Literal["same", "fewer", "any"] = "any"
    """Whether each input row gives exactly one row, at most one, or any number."""
    depends_on: Literal["row", "earlier rows", "key", "all"] = "all"
    """Which rows of the first input decide what becomes of one: itself alone, the earlier ones
    of its `key`, all of its `key`, or all. Inputs that are merged count as the first."""
    key: Sequence[str] = ()
    """Names, ranges or patterns. With none, all rows have one key."""
    time: str | None = None
    """The column that says which rows are earlier. Without one, input order does. If ids are
    made by key, it is the last column of that key."""
    is_random: bool = False
    """Whether the result follows from the ids."""
    other_inputs: Literal["consulted", "joined", "paired", "merged"] = "consulted"
    """The inputs after the first are only learnt from, are looked up, give columns row by row,
    or give rows of their own. A config names `consulted` ones in an option, not in `input`."""
    whole_inputs: tuple[int, ...] = ()
    """The inputs of which a part would give wrong rows, and not just fewer."""
    unshared_inputs: tuple[int, ...] = ()
    """The inputs of which one job's share would give wrong rows, though a trial's may stand."""
    sees_all_parts: bool = False
    """Given the parts of a split, it runs on all their rows together. Each row stays in its own."""
    draws_by_source_row: bool = False
    """The rows that come from one source row must share its chance."""


ONE_TO_ONE = RowFacts(ids="kept", count="same", depends_on="row")
KEEPS_SOME = RowFacts(ids="kept", count="fewer", depends_on="row")


@dataclass(frozen=True, kw_only=True)
class Signature:
    """What holds of a step whatever its columns are, and so is known before a file is opened.

    The planner needs it that early to wire the steps, to choose an `auto_shard`'s files and to
    tell that an incremental job has nothing to do.
    """

    rows: RowFacts = field(default_factory=RowFacts)
    outputs: Sequence[str] = ("",)
    """The names of its parts. The usual single output has none."""
    sinks: Mapping[str, Sink] = field(default_factory=dict)
    """By part, where the step's own options send it."""
    artifacts: Sequence[str] = ()
    """The paths at which it publishes files of its own."""
    remembers: bool = False
    """Whether it stores what it needs of earlier runs' rows, and so may be given new ones alone."""


class SideData(NamedTuple):
    """Data that a step reads by itself. It counts as input, and not as a part of the config."""

    path: str
    version: str | None = None
    """None for a dataset, whose version the planner looks up unless the job itself writes it."""


@dataclass(frozen=True)
class Fingerprint:
    """All that decides what a step does with its input, but for the seed and its revision."""

    options: Any
    """JSON values, with the hashes of any files that they name. Published datasets hold a hash of
    these, so the same options must give the same value in every release."""
    code: Mapping[str, str] = field(default_factory=dict)
    """Hashes of the user's code that it runs."""
    data: Sequence[SideData] = ()
    doubt: str = ""
    """If these may not cover all that decides its result, why not. It is then never cached."""


@dataclass(frozen=True)
class Wiring:
    """Where a step stands."""

    inputs: int
    names: Sequence[str] = ()
    """In a config, what its `input` calls them."""
    above: Mapping[str, Any] = field(default_factory=dict)
    """In a config, the earlier steps by name."""


class Step(_Base):
    """A set of options that `bind` turns into facts and operators, given its input columns.

    Decorate a subclass with `@step`. Its annotated fields are its options, and the string under
    each is its entry in the reference. Only `bind` is required. The other members have defaults
    that are safe for any step, and overriding them lets the planner do more.
    """

    _wire_name: ClassVar[str]
    """See `recordmill.wire_names`."""
    _later_options: ClassVar[tuple[str, ...]] = ()
    """Options that are newer than the step. Unless set, they leave stored fingerprints alone."""
    takes_inputs: ClassVar[Literal["one", "several", "any"]] = "one"
    """How many steps `input` lists. With `any`, the step learns from `wired` how many."""

    @abc.abstractmethod
    def bind(self, *inputs: pa.Schema) -> BoundStep:
        """Raises `ConfigError` if the options do not fit the inputs. It changes nothing."""

    def signature(self) -> Signature:
        return Signature()

    def fingerprint(self) -> Fingerprint:
        options = {option.name: getattr(self, option.name) for option in dataclasses.fields(self)}
        fields = self.__pydantic_fields__
        unset = {name for name in self._later_options if options[name] == fields[name].default}
        return Fingerprint([wire_name(self), {k: v for k, v in options.items() if k not in unset}])

    def wired(self, wiring: Wiring) -> Step:
        """The step, with any options settled that depend on where it stands."""
        return self


@dataclass_transform(kw_only_default=True, eq_default=False)
def step(kind: _StepClass) -> _StepClass:
    """Makes a `Step`'s annotated fields its checked keyword options."""
    pydantic.dataclasses.dataclass(kind, kw_only=True, eq=False, repr=False, config=_RULES)
    validate = kind.__init__

    @functools.wraps(validate)
    def initialise(self: Any, **options: Any) -> None:
        try:
            validate(self, **options)
        except pydantic.ValidationError as invalid:
            raise as_config_error(invalid, _field_names(kind), options) from None

    kind.__init__ = initialise  # type: ignore[method-assign]
    return kind


def options_meaning(spec: Step, meaning: str) -> dict[str, Any]:
    """By config key, the options that are set and whose type is marked with `meaning`."""
    fields = _field_names(type(spec))
    values = ((key, getattr(spec, fields[key])) for key in options_holding(type(spec), meaning))
    return {key: value for key, value in values if value}


def given_options(spec: Step) -> dict[str, Any]:
    """By config key, the options that differ from their defaults."""
    adapter = pydantic.TypeAdapter(type(spec))
    return dict(adapter.dump_python(spec, by_alias=True, exclude_defaults=True))


def _field_names(kind: Any) -> dict[str, str]:
    """By their keys in a config."""
    return {option.alias or name: name for name, option in kind.__pydantic_fields__.items()}
