"""Files are not read if, going by their folders' names, a filter would drop all their rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.contracts import SourcePlan
from recordmill.engine.logical.pipeline import Node, Pipeline
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.plan_nodes import Selection
from recordmill.io_connectors.datasets import hive
from recordmill.io_connectors.datasets.file_source import FileSource


def plan_wanted_files(node: Node, pipeline: Pipeline) -> SourcePlan | None:
    """A plan that has never opened the other files, which are then no part of the fingerprint.

    None where every file must be planned. `prune_partitions` then skips their splits.
    """
    source, conditions = node.spec, _conditions_below(node, pipeline.nodes)
    # An incremental dataset records every file that it has seen.
    if (
        not (conditions and isinstance(source, FileSource))
        or node.shared_by
        or pipeline.incremental
    ):
        return None
    listing = source.list_files()
    # Ids go by a split's number, so with fewer files a row would draw otherwise.
    is_ours = listing.manifest and listing.manifest.partition_by
    if not is_ours and any(other.rows.is_random for other in pipeline.nodes):
        return None
    if not listing.partition_types:
        return None
    columns = pa.schema(listing.partition_types)
    kept = _may_pass(conditions, hive.as_columns([f.partition for f in listing.files], columns))
    if kept.all() or not kept.any():
        return None
    unwanted = (file.name for file, keep in zip(listing.files, kept, strict=True) if not keep)
    plan = source.without_files(frozenset(unwanted)).plan()
    # A column that the files hold themselves need not agree with its folder.
    constants = source.split_constants(plan)
    return plan if constants is not None and constants.schema.names == columns.names else None


def prune_partitions(plan: LogicalPlan) -> LogicalPlan:
    def pruned(node: LogicalNode) -> LogicalNode:
        if not isinstance(node.spec, FileSource):
            return node
        conditions = _conditions_below(node, plan.nodes)
        constants = node.spec.split_constants(node.scan.plan) if conditions else None
        if constants is None or not constants.num_rows:
            return node
        skipped = np.flatnonzero(~_may_pass(conditions, constants))
        return node.with_scan(skipped=frozenset(skipped.tolist()))

    return plan if plan.pipeline.is_open else plan.but(nodes=list(map(pruned, plan.nodes)))


def _conditions_below(node: Node, nodes: Sequence[Node]) -> list[str]:
    """Of the filters that all its rows meet first."""
    readers = [other for other in nodes for port in other.inputs if port.step == node.name]
    if len(readers) != 1 or not isinstance(readers[0].spec, Selection):
        return []
    return [readers[0].spec.where, *_conditions_below(readers[0], nodes)]


def _may_pass(conditions: Sequence[str], constants: pa.RecordBatch) -> NDArray[np.bool_]:
    # It loads DuckDB, which a plain conversion should not wait for.
    from recordmill.engine.sql.expressions import may_hold

    return np.asarray(np.logical_and.reduce([may_hold(where, constants) for where in conditions]))
