"""The kinds of step that the planner itself moves, merges or reasons about.

It knows all other steps by their facts alone.
"""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from recordmill.engine.logical.bound_step import NO_TIME, BoundStep, Span
from recordmill.engine.logical.step import Signature, Step


class Selection(Step):
    """Keeps the rows that meet a condition, which may rule out whole files."""

    if TYPE_CHECKING:
        where: str


@dataclass(frozen=True, kw_only=True)
class Division:
    """What decides a row's part. With none of these, chance alone does."""

    key: Sequence[str] = ()
    """Columns. Alone, they send all the rows that agree in them to one part."""
    conditions: Mapping[str, str | None] = field(default_factory=dict)
    """By part, in SQL. None takes the rest."""
    takes_last: bool = False
    """The held-out parts have each key's last rows."""
    rising: str | None = None
    """The column by which those are the last."""
    ties: tuple[str, ...] = ()
    """The further terms of that order."""
    embargo: Span = NO_TIME
    """The rows that lie so long before a held-out part are dropped."""
    wants_embargo: bool = False
    """It goes by time, and its author has left the embargo to the planner."""
    is_exact: bool = False
    """The parts have exact sizes, so a row's depends on the other rows."""


class Parts(Step):
    """Sends each row to exactly one of its outputs."""

    if TYPE_CHECKING:
        allow_empty: bool

    @property
    @abc.abstractmethod
    def training(self) -> str | None:
        """The part that a model learns from. Without one, it only routes rows."""

    @abc.abstractmethod
    def division(self, schema: pa.Schema) -> Division: ...

    @abc.abstractmethod
    def embargoed(self, embargo: Span) -> Parts:
        """The step with this embargo, given that it wants one."""


class Fit(Step):
    """Learns from a second input what it then does to each row of its first."""

    @property
    @abc.abstractmethod
    def lacks_rows(self) -> bool:
        """Whether its options name nothing to learn from, and nothing that has been learnt."""

    @property
    @abc.abstractmethod
    def recipe(self) -> Any:
        """JSON values that are equal for steps which make the same fit of the same rows."""

    @abc.abstractmethod
    def can_learn_from(self, given: pa.Schema, rows: pa.Schema) -> bool:
        """Whether `rows` have the columns that it needs in order to change those `given`."""

    @abc.abstractmethod
    def fitting(self) -> Fit:
        """The step for two inputs."""

    @abc.abstractmethod
    def union(self) -> Step:
        """A step that gives it the rows of several inputs to learn from."""


class LooksBack(Step):
    """Makes columns from earlier rows, and can leave out those that are too recent."""

    @abc.abstractmethod
    def delayed(self, delays: Mapping[str, Span]) -> LooksBack:
        """The step, with these delays by column."""


class ShardAssignment(Step):
    """Says which rows go to which file. That holds at the write, or the job is refused."""


class RowShare(Step):
    """Keeps every Nth row for one of N independent jobs or, with no numbers, marks a place."""

    if TYPE_CHECKING:
        num_workers: int | None
        index: int | None

    @property
    @abc.abstractmethod
    def takes_share(self) -> bool:
        """Whether it leaves any rows to other jobs."""


class InputShare(Step):
    """Asks for one job's share of the input. The planner moves it up to the sources."""

    if TYPE_CHECKING:
        num_workers: int
        index: int
        policy: str

    @abc.abstractmethod
    def by_position(self) -> RowShare:
        """The step that takes this share of any rows by their numbers."""

    def signature(self) -> Signature:
        return self.by_position().signature()

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        return self.by_position().bind(*inputs)


def takes_share(spec: object) -> bool:
    return isinstance(spec, RowShare) and spec.takes_share
