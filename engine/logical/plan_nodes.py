"""The kinds of step that the planner itself moves, merges or reasons about.

It knows all other steps by their facts alone.
"""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

import pyarrow as pa

from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.step import Signature, Step


class Selection(Step):
    """Keeps the rows that meet a condition, which may rule out whole files."""

    if TYPE_CHECKING:
        where: str


class Parts(Step):
    """Sends each row to exactly one of its outputs."""

    if TYPE_CHECKING:
        allow_empty: bool

    @property
    @abc.abstractmethod
    def parts_must_agree(self) -> bool:
        """Whether one model will see them all, so that a column must mean the same in each."""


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
