"""What a step is once its input columns are known."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import pyarrow as pa

from recordmill.engine.compute.batch import Batch
from recordmill.errors import DataError

if TYPE_CHECKING:
    from recordmill.engine.physical.builder import PlanBuilder


class Use(enum.Enum):
    """What a step does with a column that it reads."""

    WHOLE = "passes it on or compares it as a whole, in whichever type"
    VALUES = "computes with its values"
    TYPED = 'gives 1 and "1" different results, which are meant to last'
    HASHED = 'hashes it, so that 1 and "1" go different ways'
    JSON = "needs it exactly as its JSON had it"


def reading(names: Iterable[str], use: Use = Use.VALUES) -> dict[str, Use]:
    return dict.fromkeys(names, use)


class ColumnRef(NamedTuple):
    input: int
    name: str


class Span(NamedTuple):
    """A length of time."""

    length: float = 0
    """Microseconds or, if times are plain numbers, in their unit. Infinite for no bound."""
    has_unit: bool = False

    @property
    def described(self) -> str:
        return "with no bound" if math.isinf(self.length) else f"by {self}"

    def __str__(self) -> str:
        """As a config would give it."""
        if not self.has_unit:
            return f"{self.length:.17g}"
        unit = next((unit for unit, size in _MICROSECONDS.items() if not self.length % size), "ms")
        return f"{self.length / _MICROSECONDS[unit]:.17g}{unit}"


NO_TIME = Span()
_MICROSECONDS = {"d": 86_400e6, "h": 3_600e6, "m": 60e6, "s": 1e6, "ms": 1e3}


@dataclass(frozen=True, kw_only=True)
class Match:
    """Which other rows a value is taken from."""

    input: int = 0
    key: Sequence[tuple[str, str]] = ()
    """They agree with the row in these pairs of columns: the row's, and theirs."""
    time: tuple[str, str] | None = None
    """And they are earlier by this pair, unless they lie `ahead`."""
    ahead: Span = NO_TIME
    """How far past the row's own time they may lie."""
    delay: Span | None = None
    """If its author has said so, how far before that time they lie at least."""
    is_single: bool = False
    """There is at most one, or the run fails."""
    rows_ahead: int = 0
    """If `ahead` has no bound in time: how many of the key's later rows they may be, if known."""
    ties: Literal["none", "all"] | tuple[str, ...] = "none"
    """Which rows of the row's own time are among them: none, all, or those that come first by
    these further terms of an order, and then by input order."""
    in_own_part: bool = False
    """They are in the row's own part, though the step sees all."""
    is_aggregated: bool = False
    """The value is computed from their values, which another input holds."""
    has_dates: bool = False
    """Its author has said for which moment a date stands."""
    names_groups: bool = False
    """The value only says which of them belong with the row."""


@dataclass(frozen=True)
class Column:
    """How a step makes one column of its output."""

    sources: tuple[ColumnRef, ...] = ()
    """The input columns that its values come from."""
    kind: Literal["computed", "encoded", "copied", "rearranged", "opaque"] = "computed"
    """`encoded` if values get a meaning of the step's own, as ids or a scale. `rearranged` if they
    are those of its first source, drawn, cut or joined. `opaque` if only the user's code knows, so
    that the sources are a guess."""
    definition: Any = None
    """JSON values that say how it is made from its sources, apart from any rows that it is fitted
    on. By default, all of the step's options."""
    is_one_to_one: bool = False
    """Whether values that differ in its one source still differ."""
    token_ids: int = 0
    """If it holds a tokenizer's ids, how many there are."""
    match: Match | None = None
    is_period: bool = False
    """Whether it is the start of the period in which its one source lies."""
    fitted_by: Sequence[str] = ()
    """If it is fitted for each key apart: the key's columns."""
    feature: Callable[[str], Any] | None = field(default=None, compare=False)
    """Gives what Hugging Face `datasets` should take it for, from the step's fitted file."""

    @classmethod
    def of(cls, names: Iterable[str], **facts: Any) -> Column:
        """Computed from these columns of the first input."""
        return cls(tuple(ColumnRef(0, name) for name in dict.fromkeys(names)), **facts)

    @classmethod
    def copy_of(cls, name: str, input: int = 0, **facts: Any) -> Column:
        return cls((ColumnRef(input, name),), "copied", **facts)

    @property
    def row_sources(self) -> list[ColumnRef]:
        """Less the columns that a fit only learns from."""
        takes_all = self.kind in ("copied", "opaque") or (self.match and self.match.is_aggregated)
        return [ref for ref in self.sources if ref.input == 0 or takes_all]


@dataclass(frozen=True, kw_only=True)
class StepResources:
    """What its operators need in order to run well."""

    holds_gil: bool = False
    """It runs Python for each row, so only processes can speed it up."""
    is_costly: bool = False
    """Though it moves no row, it takes far longer than reading its result from a cache would."""


class StepContext(Protocol):
    """All that a function may ask of its caller, if it is to run in a job and in serving."""

    label: str

    def count(self, kind: str, rows: int) -> None: ...

    def warn(self, message: str, count: int = 1) -> None: ...

    def reject(self, error: DataError, content: bytes = b"") -> None: ...


BatchFunction = Callable[[Batch, StepContext], Batch]


@dataclass(frozen=True)
class Servable:
    """How a step that maps each row to one row is applied to a request."""

    load: Callable[[], BatchFunction]
    """Reads any file that the step applies, so that no request has to."""
    stored_options: Callable[[], dict[str, Any]] | None = None
    """What makes the step again, if that is not just the options that it was given."""


@dataclass(frozen=True, kw_only=True)
class BoundStep:
    """The facts that the planner goes by, and the function that builds the step's operators.

    Pruning, staleness, serving and the leak rules all read these fields. A test holds
    every step's facts against what it does.
    """

    schema: pa.Schema | Mapping[str, pa.Schema]
    """Of every output, or else by part."""
    reads: Sequence[Mapping[str, Use]] = ()
    """For each input, the columns that it needs whatever is wanted of it."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    """The output columns that it makes or changes. Any other is passed on under its name, from
    the first input or from all that are merged."""
    rows_match: Match | None = None
    """If other rows decide which of its rows stay or repeat: those."""
    cuts_rows: bool = False
    """Whether the values of one input row may end up in rows that have nothing else in common."""
    drop_reason: str = ""
    """If it leaves rows out for one reason, that reason, as `trace` gives it."""
    likeness: Callable[[Batch], tuple[Any, Any]] | None = None
    """If it drops duplicates: some rows' numbers, in order, and beside each a hash. Rows that share
    one are duplicates, as are those rows' duplicates, and the first of them stays."""
    overlaps: bool = False
    """Whether the rows of one key hold each other's values, and so must share their chance."""
    spacing: Span = NO_TIME
    """If each key has a row for every period: how long one is at most."""
    revision: int = 1
    """Goes up when a correction gives another result for input that was accepted before. Raise it
    only for the options and types that the correction reaches, since their outputs become stale."""
    resources: StepResources = field(default_factory=StepResources)
    serving: Servable | None = None
    build: Callable[..., PlanBuilder | Mapping[str, PlanBuilder]] = field(compare=False)
    """`build(context, *inputs)` gives a `PlanBuilder`, or one for each part.

    The inputs may lack columns that nothing needs. `context.schema` is the output without those.
    """

    def schema_of(self, part: str) -> pa.Schema:
        return self.schema[part] if isinstance(self.schema, Mapping) else self.schema

    def reads_of(self, input: int) -> Mapping[str, Use]:
        return self.reads[input] if input < len(self.reads) else {}

    def looks_at(self) -> set[str]:
        """The columns of any input whose values matter to it."""
        read = {name for uses in self.reads for name, use in uses.items() if use is not Use.WHOLE}
        computed = (column for column in self.columns.values() if column.kind != "copied")
        return read | {ref.name for column in computed for ref in column.sources}
