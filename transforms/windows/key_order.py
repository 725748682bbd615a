"""Each key's rows together and in order, which all these steps start from."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.engine.compute.batch import PART, Batch, Stream, coalesce
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.logical.bound_step import Match, Span
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.transforms.relational.clock import DAY, require_known
from recordmill.transforms.relational.groups import by_group


@dataclass(frozen=True)
class KeyOrder:
    """Ties go by input order. Below a split, the training part's rows come first among them."""

    key: Key
    order: ByColumns
    nulls_match: bool = False
    """Whether null is a key. If not, all rows with one have the number 0."""
    has_parts: bool = False

    @classmethod
    def parse(
        cls,
        key: Sequence[str] | None,
        order_by: Sequence[str] | None,
        schema: pa.Schema,
        nulls_match: bool = False,
    ) -> KeyOrder:
        order = ByColumns.parse(order_by or [], schema, "order_by")
        return cls(Key.parse(key, schema, "key"), order, nulls_match)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.key.columns, *self.order.columns]))

    @property
    def falls(self) -> bool:
        """Whether its earlier rows are later in time."""
        return any(falls for _, falls in self.order.terms[:1])

    def match(self, schema: pa.Schema, ahead: float = 0, rows: float = 0, **facts: Any) -> Match:
        """For values of earlier rows, and of those up to so far and so many `rows` ahead."""
        match = Match(key=[(name, name) for name in self.key.columns], **facts)
        if not self.order.terms:
            return dataclasses.replace(match, ahead=Span(math.inf if ahead else 0))
        time = self.order.terms[0][0]
        has_unit = pa.types.is_temporal(kind := time.field(schema).type)
        # A plain number beside a date counts days, and no interval is as short as that.
        days = pa.types.is_date(kind) and ahead < DAY / 1000
        return dataclasses.replace(
            match,
            time=(time.column,) * 2,
            ahead=Span(ahead * DAY if days else ahead, has_unit),
            rows_ahead=0 if math.isinf(rows) else int(rows),
            ties=facts.get("ties", "all" if self.falls else self.order.further_terms),
        )

    def within(self, builder: PlanBuilder) -> KeyOrder:
        return dataclasses.replace(self, has_parts=PART.name in builder.schema.names)

    def exchanged(
        self, builder: PlanBuilder, function: Callable[..., Stream], schema: pa.Schema
    ) -> PlanBuilder:
        return builder.map_partitions(function, schema, needs=HashPartitioning(self.key))

    def rows(self, partition: Partition, context: TaskContext) -> Iterator[tuple[Batch, Int64s]]:
        """The partition's batches in order, with their keys' numbers, which rise."""
        # The training part has the highest number.
        by_part = ((FieldPath((PART.name,)), True),) * self.has_parts
        order = dataclasses.replace(self.order, terms=(*self.order.terms, *by_part))
        stream = by_group(partition, self.key, KeyNumbers(self.nulls_match), order)
        for tagged in coalesce(stream, resources.sizes().batch):
            rows, numbers = tagged.untagged()
            for path, _ in self.order.terms:
                require_known(path.values(rows.data), path, rows.data, self.key, context.label)
            yield rows, numbers.astype(np.int64)
