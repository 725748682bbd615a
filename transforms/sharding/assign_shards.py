"""`AssignShards`: which rows go to which output file, and in what order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.assignment import MAX_SHARDS, Assignment
from recordmill.engine.flow import Flow
from recordmill.engine.hashing import salt
from recordmill.errors import ConfigError
from recordmill.options import Names
from recordmill.schema import match_columns
from recordmill.transforms.step import Step, step


@step
class AssignShards(Step):
    """Assigns every row to a shard. Give one of the three sizes."""

    _row_by_row = True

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

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return match_columns(schema, self.key or [], "key")

    def _build(self, label: str, *flows: Flow) -> Flow:
        (flow,) = flows
        if self.by == "file" and not flow.from_files:
            raise ConfigError(
                "`by: file` needs to know each row's input file, but these rows come from no "
                "files, or a step above has regrouped them.",
                key="by",
            )
        seed = flow.job.seed if self.seed is None else self.seed
        assignment = Assignment(
            label=label,
            by=self.by,
            key=self._uses(flow.schema),
            num_shards=self.num_shards,
            rows_per_shard=self.rows_per_shard,
            bytes_per_shard=self.bytes_per_shard,
            shuffle_seed=salt("shuffle", seed) if self.shuffle else None,
        )
        return flow.but(assignment=assignment)
