"""Reading a source in this process, with no pipeline."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from recordmill.contracts import Context, Source, SourcePlan


def settle(source: Source, plan: SourcePlan | None = None) -> SourcePlan:
    """A plan that is no guess. If the source had to guess, this reads all of it."""
    plan = plan or source.plan()
    while plan.guessed:
        plan = source.revise(plan, [source.survey(split) for split in plan.splits])
    return plan


def read_all(
    source: Source, plan: SourcePlan, context: Context | None = None
) -> Iterator[pa.RecordBatch]:
    for split in plan.splits:
        yield from source.read(split, plan.schema, context or Context())
