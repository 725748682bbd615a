"""What a step is once its input columns are known."""

from __future__ import annotations

import enum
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
    JSON = "needs it exactly as its JSON had it"


def reading(names: Iterable[str], use: Use = Use.VALUES) -> dict[str, Use]:
    return dict.fromkeys(names, use)


class ColumnRef(NamedTuple):
    input: int
    name: str


@dataclass(frozen=True)
class Column:
    """How a step makes one column of its output."""

    sources: tuple[ColumnRef, ...] = ()
    """The input columns that its values come from."""
    kind: Literal["computed", "copied", "opaque"] = "computed"
    """`opaque` if only the user's code knows, so that the sources are a guess."""
    encoding: Any = None
    """If the step gives values a meaning of its own, as ids or a scale: all that decides it, apart
    from the rows that it is fitted on. JSON values."""
    token_ids: int = 0
    """If it holds a tokenizer's ids, how many there are."""
    looks_ahead: float = 0
    """How far past a row's own time its value may come from, in the units of that time."""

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
        return [ref for ref in self.sources if ref.input == 0 or self.kind == "copied"]


@dataclass(frozen=True, kw_only=True)
class StepResources:
    """What its operators need in order to run well."""

    holds_gil: bool = False
    """It runs Python for each row, so only processes can speed it up."""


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

    Pruning, staleness, serving and the checks on encodings all read these fields. A test holds
    every step's facts against what it does.
    """

    schema: pa.Schema | Mapping[str, pa.Schema]
    """Of every output, or else by part."""
    reads: Sequence[Mapping[str, Use]] = ()
    """For each input, the columns that it needs whatever is wanted of it."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    """The output columns that it makes or changes. Any other is passed on under its name, from
    the first input or from all that are merged."""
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
