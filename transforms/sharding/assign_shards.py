"""`AssignShards`: which rows go to which output file, and in what order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.compute.fields import columns_of, match_fields
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.shuffle.partitioning import RandomPartitioning
from recordmill.engine.shuffle.sharding import (
    MAX_SHARDS,
    ContiguousSharding,
    FileSharding,
    RoundRobin,
)
from recordmill.errors import ConfigError
from recordmill.options import Names
from recordmill.randomness import salt


@step
class AssignShards(Step):
    """Assigns every row to a shard. Give one of the three sizes."""

    _wire_name = "AssignShards"
    _row_by_row = True
    _assigns_shards = True
    _in_serving = "left out"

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

    def __post_init__(self) -> None:
        sizes = (self.num_shards, self.rows_per_shard, self.bytes_per_shard)
        if sum(size is not None for size in sizes) != 1:
            raise ConfigError("give one of num_shards, rows_per_shard and bytes_per_shard.")
        if (self.by == "key") != (self.key is not None):
            raise ConfigError("`by: key` and `key` go together.", key="key" if self.key else "by")

    @property
    def _draws_by_id(self) -> bool:  # type: ignore[override]
        return self.shuffle

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(match_fields(schema, self.key or [], "key"))

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        (builder,) = inputs
        seed = salt("shuffle", context.seed(self.seed)) if self.shuffle else None
        size: dict[str, Any] = {
            "count": self.num_shards,
            "rows": self.rows_per_shard,
            "bytes": self.bytes_per_shard,
        }
        if self.by == "order":
            return (
                builder if seed is None else builder.repartition(RandomPartitioning(seed))
            ).repartition(ContiguousSharding(**size))
        if self.by != "file":
            key = tuple(map(str, match_fields(builder.schema, self.key or [], "key")))
            return builder.repartition(RoundRobin(key=key, seed=seed, **size))
        if not builder.node.properties.from_files:
            raise FileSharding.refusal()
        return builder.repartition(FileSharding(seed=seed, **size))
