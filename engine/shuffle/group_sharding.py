"""Shards in which the rows of a group lie together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.fields import named_values
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.int64_keys import LOWEST, sorted_order
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import ranges
from recordmill.engine.shuffle.row_buffer import RowBuffer
from recordmill.engine.shuffle.sharding import HashSharding
from recordmill.randomness import Hashes, salt


@dataclass(frozen=True)
class ByGroups:
    """In the order of the groups' hashes. A group's rows keep their own order."""

    columns: tuple[str, ...]
    seed: int

    def hashes(self, rows: Batch) -> Hashes:
        return key_hash(named_values(rows.data, self.columns), rows.size, self.seed)

    def arrange(self, buffer: RowBuffer) -> NDArray[np.intp]:
        return sorted_order([self.hashes(buffer.rows).view(np.int64) ^ LOWEST])

    def keys(self, rows: Batch, positions: Hashes) -> pa.Array:
        return ranges.as_keys([self.hashes(rows), positions])


@dataclass(frozen=True, kw_only=True)
class GroupSharding(HashSharding):
    """With no `key`, the groups themselves are dealt to the shards, by the seed."""

    groups: tuple[str, ...]

    can_encode: ClassVar[bool] = False
    undivided = "group"

    def __str__(self) -> str:
        return f"in groups of {', '.join(self.groups)}, {self._into()}"

    @property
    def _order(self) -> ByGroups:
        return ByGroups(self.groups, salt("order of groups", self.seed or 0))

    def _shard_of(self, shards: int, rows: Batch, positions: Hashes, task: Task) -> Hashes:
        if self.key:
            return super()._shard_of(shards, rows, positions, task)
        dealt = ByGroups(self.groups, salt("shard of groups", self.seed or 0))
        return dealt.hashes(rows) % np.uint64(shards)
