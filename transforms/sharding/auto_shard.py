"""`AutoShard`: one of N independent jobs takes its part of the input."""

from __future__ import annotations

import functools
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from recordmill.engine.chunk import Stream
from recordmill.engine.flow import Collection, Flow, flow_of
from recordmill.engine.ledger import SKIPPED
from recordmill.engine.materialize import with_first_row
from recordmill.engine.task import Scope
from recordmill.errors import ConfigError, ShardingNotFoundError
from recordmill.transforms.read import Read
from recordmill.transforms.step import Step, step

# TensorFlow's numbers, and the false that YAML 1.1 tools make of a bare `off`.
_NUMBERED = {"-1": "off", "0": "auto", "1": "file", "2": "data", "3": "hint", "false": "off"}


def _policy_name(policy: Any) -> Any:
    text = str(policy).lower()
    return _NUMBERED.get(text, text)


Policy = Annotated[
    Literal["auto", "file", "data", "hint", "off"],
    pydantic.BeforeValidator(_policy_name, json_schema_input_type=str | int),
]


def _check_index(index: int, num_workers: int) -> None:
    if index >= num_workers:
        raise ConfigError(f"should be less than num_workers ({num_workers}).", key="index")


@step
class ShardHint(Step):
    """Marks where an `auto_shard` with `policy: hint` takes every Nth row.

    With its own `num_workers` and `index` it does so by itself.
    """

    num_workers: pydantic.PositiveInt | None = None
    """How many jobs share the input."""
    index: pydantic.NonNegativeInt | None = None
    """Which of them this is, from 0."""
    policy: Policy = "hint"
    """`off` keeps every row."""

    def __post_init__(self) -> None:
        if (self.num_workers is None) != (self.index is None):
            raise ConfigError("give both num_workers and index, or neither.")
        if self.num_workers and self.index:
            _check_index(self.index, self.num_workers)

    @property
    def _row_by_row(self) -> bool:  # type: ignore[override]
        return self.num_workers is None

    def _build(self, label: str, *flows: Flow) -> Flow:
        if self.num_workers is None or self.index is None or self.policy == "off":
            return flows[0]
        return _take_every_nth(flows[0], label, self.index, self.num_workers)


@step
class AutoShard(Step):
    """Keeps this job's part of the input. Wherever it stands, it moves up to the source."""

    num_workers: pydantic.PositiveInt
    """How many jobs share the input."""
    index: pydantic.NonNegativeInt
    """Which of them this is, from 0."""
    policy: Policy = "auto"
    """`file`, `data`, `auto` (file if that can work, else data), `hint` or `off`."""

    def __post_init__(self) -> None:
        _check_index(self.index, self.num_workers)

    def expand(self, collection: Any) -> Collection:
        """A config's graph is rewritten before it is built. Here the steps so far are replayed."""
        if self.policy == "off":
            return collection
        by_position = ShardHint(num_workers=self.num_workers, index=self.index)
        lineage: list[Any] = list(flow_of(collection).lineage) or [None]
        read, *steps = lineage
        if self.policy == "hint":
            if not any(isinstance(one, ShardHint) for one in steps):
                raise ShardingNotFoundError(
                    "no ShardHint lies above, with only row-by-row steps between it and the Read."
                )
            place = next(n for n, one in enumerate(steps) if isinstance(one, ShardHint))
            steps[place] = by_position
        elif read is None:
            if self.policy == "file":
                raise ShardingNotFoundError(
                    "cannot share by file: a step above needs all the rows, or there is no Read. "
                    "Put AutoShard before that step, or use the policy 'data'."
                )
            return collection | by_position
        else:
            read, steps = self._at_source(read, steps, by_position)
        collection = collection.pipeline | read
        for number, one in enumerate(steps):
            collection |= f"{one.label} {number}" >> one
        return collection

    def _at_source(
        self, read: Read, steps: list[Step], by_position: Step
    ) -> tuple[Read, list[Step]]:
        if self.policy != "data":
            try:
                share = read._source.share(self.index, self.num_workers)
                return Read(share, read._columns), steps
            except ShardingNotFoundError as cause:
                if self.policy == "file":
                    raise ShardingNotFoundError(f"cannot share by file: {cause}") from None
        return read, [by_position, *steps]


def _take_every_nth(flow: Flow, label: str, index: int, count: int) -> Flow:
    keep = functools.partial(_keep_share, index=index, count=count)
    return with_first_row(flow, label, keep).but(size=flow.size // count)


def _keep_share(stream: Stream, scope: Scope, first: int, index: int, count: int) -> Stream:
    for rows in stream:
        kept = rows.keep(np.arange(first, first + rows.size) % count == index)
        scope.count(SKIPPED, rows.size - kept.size)
        first += rows.size
        yield kept
