"""`AssignShards`: which rows go to which output file, and in what order."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.compute.fields import columns_of, match_fields
from recordmill.engine.logical.bound_step import BoundStep, Use, reading
from recordmill.engine.logical.plan_nodes import ShardAssignment
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.shuffle.group_sharding import GroupSharding
from recordmill.engine.shuffle.partitioning import RandomPartitioning
from recordmill.engine.shuffle.sharding import (
    MAX_SHARDS,
    ContiguousSharding,
    FileSharding,
    HashSharding,
    RoundRobinSharding,
)
from recordmill.errors import ConfigError
from recordmill.options import Names
from recordmill.randomness import salt


@step
class AssignShards(ShardAssignment):
    """Assigns every row to a shard. Give one of the three sizes."""

    _wire_name = "AssignShards"
    _later_options = ("keep_together",)

    num_shards: Annotated[int, pydantic.Field(ge=1, le=MAX_SHARDS)] | None = None
    """How many shards to write."""
    rows_per_shard: pydantic.PositiveInt | None = None
    """How many rows a shard holds."""
    bytes_per_shard: Annotated[pydantic.ByteSize, pydantic.Field(gt=0)] | None = None
    """How large a shard is on disk, as a number or as in `128MB`."""
    by: Literal["order", "round_robin", "key", "file"] = "order"
    """What decides a row's shard."""
    key: Names | None = None
    """The columns for `by: key`."""
    shuffle: bool = False
    """With `by: order`, shuffle all rows first. Otherwise shuffle the rows of each shard."""
    seed: int | None = None
    """By default, the job's seed."""

    keep_together: Names | None = None
    """Rows that agree in these columns stay in one shard, adjacent and in their order. `shuffle`
    then shuffles the groups."""

    def __post_init__(self) -> None:
        sizes = (self.num_shards, self.rows_per_shard, self.bytes_per_shard)
        if sum(size is not None for size in sizes) != 1:
            raise ConfigError("give one of num_shards, rows_per_shard and bytes_per_shard.")
        if (self.by == "key") != (self.key is not None):
            raise ConfigError("`by: key` and `key` go together.", key="key" if self.key else "by")
        if self.keep_together and self.by not in ("order", "key"):
            raise ConfigError(f"`by: {self.by}` would part its groups.", key="keep_together")

    def signature(self) -> Signature:
        return Signature(
            rows=replace(ONE_TO_ONE, is_random=self.shuffle and not self.keep_together)
        )

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        key = match_fields(inputs[0], self.key or [], "key")
        groups = match_fields(inputs[0], self.keep_together or [], "keep_together")
        if groups and not set(key) <= set(groups):
            reason = "should include the columns of `key`, or a group could be in several shards."
            raise ConfigError(reason, key="keep_together")
        size: dict[str, Any] = {
            "count": self.num_shards,
            "rows": self.rows_per_shard,
            "bytes": self.bytes_per_shard,
        }

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            seed = salt("shuffle", context.seed(self.seed)) if self.shuffle else None
            if groups:
                names: dict[str, Any] = {
                    "key": tuple(map(str, key)),
                    "groups": tuple(map(str, groups)),
                }
                return builder.repartition(GroupSharding(seed=seed, **names, **size))
            if self.by == "order":
                ordered = builder if seed is None else builder.repartition(RandomPartitioning(seed))
                return ordered.repartition(ContiguousSharding(**size))
            if self.by == "round_robin":
                return builder.repartition(RoundRobinSharding(seed=seed, **size))
            if self.by == "key":
                return builder.repartition(
                    HashSharding(key=tuple(map(str, key)), seed=seed, **size)
                )
            if not builder.node.properties.from_files:
                raise FileSharding.refusal()
            return builder.repartition(FileSharding(seed=seed, **size))

        return BoundStep(
            schema=inputs[0], reads=[reading(columns_of([*key, *groups]), Use.HASHED)], build=build
        )
