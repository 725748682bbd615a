"""`AutoShard`: one of N independent jobs takes its part of the input."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import (
    Stream,
    with_positions,
)
from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.plan_nodes import InputShare, RowShare
from recordmill.engine.logical.step import KEEPS_SOME, Signature, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import SKIPPED
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import RowNumbering
from recordmill.errors import ConfigError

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
class ShardHint(RowShare):
    """Marks where an `auto_shard` with `policy: hint` takes every Nth row.

    With its own `num_workers` and `index` it does so by itself.
    """

    _wire_name = "ShardHint"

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
    def takes_share(self) -> bool:
        return (self.num_workers or 1) > 1 and self.policy != "off"

    def signature(self) -> Signature:
        by_position = replace(KEEPS_SOME, depends_on="earlier rows")
        return Signature(rows=KEEPS_SOME if self.num_workers is None else by_position)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            if self.num_workers is None or self.index is None or self.policy == "off":
                return builder
            keep = functools.partial(_keep_share, self.index, self.num_workers)
            shared = builder.map_partitions(keep, needs=RowNumbering(rereads=True))
            return shared.sized(builder.size // self.num_workers)

        return BoundStep(schema=inputs[0], build=build)


@step
class AutoShard(InputShare):
    """Keeps this job's part of the input. Wherever it stands, it moves up to the source."""

    _wire_name = "AutoShard"

    num_workers: pydantic.PositiveInt
    """How many jobs share the input."""
    index: pydantic.NonNegativeInt
    """Which of them this is, from 0."""
    policy: Policy = "auto"
    """`file`, `data`, `auto` (file if that can work, else data), `hint` or `off`."""

    def __post_init__(self) -> None:
        _check_index(self.index, self.num_workers)

    def by_position(self) -> ShardHint:
        return ShardHint(num_workers=self.num_workers, index=self.index)


def _keep_share(index: int, count: int, partition: Partition, context: TaskContext) -> Stream:
    for rows, numbers in with_positions(partition, partition.first_row):
        kept = rows.keep(numbers % np.uint64(count) == index)
        context.count(SKIPPED, rows.size - kept.size)
        yield kept
