"""Splits are not read if a filter would drop all their rows, going by their folders' names."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.logical.plan import Node, Plan
from recordmill.io_connectors.datasets.file_source import FileSource


def prune_partitions(plan: Plan) -> Plan:
    if plan.open:
        return plan
    skipped = {}
    for node in (node for node in plan.nodes if isinstance(node.spec, FileSource)):
        known = node.spec.split_constants(plan.sources[node.name])
        if known is not None and known.num_rows:
            skipped[node.name] = frozenset(
                np.flatnonzero(~may_pass(node, plan.nodes, known)).tolist()
            )
    return plan.but(skipped_splits=skipped)


def may_pass(source: Node, nodes: Sequence[Node], known: pa.RecordBatch) -> NDArray[np.bool_]:
    """Given some columns of a source's rows, which might pass the filters directly below it."""
    kept, above = np.ones(known.num_rows, bool), source
    while True:
        readers = [node for node in nodes for port in node.inputs if port.step == above.name]
        if len(readers) != 1 or not (readers[0].is_step and readers[0].spec._is_filter):
            return kept
        (above,) = readers
        kept &= above.spec._may_keep(known).to_numpy(zero_copy_only=False)
