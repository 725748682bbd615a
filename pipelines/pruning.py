"""Leaving out, before a source is planned, the files in folders that a filter rules out.

Such files are then never opened, and are no part of the job's fingerprint.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from recordmill.contracts import SourcePlan
from recordmill.engine.logical.plan import Node
from recordmill.engine.logical.prune_partitions import may_pass
from recordmill.io_connectors.datasets import hive
from recordmill.io_connectors.datasets.file_source import FileSource


def plan_pruned(node: Node, nodes: Sequence[Node]) -> SourcePlan | None:
    """None if no file can be left out."""
    source = node.spec
    readers = [one for one in nodes if any(port.step == node.name for port in one.inputs)]
    is_filtered = readers[0].is_step and readers[0].spec._is_filter
    if not (is_filtered and isinstance(source, FileSource)) or node.shared_by:
        return None
    listing = source.list_files()
    # Earlier releases numbered the rows of all folders, and their random choices must stay.
    is_ours = listing.manifest and listing.manifest.partition_by
    if not is_ours and any(one.is_step and one.spec._draws_by_id for one in nodes):
        return None
    if not listing.partition_types:
        return None
    columns = pa.schema(listing.partition_types)
    kept = may_pass(node, nodes, hive.as_columns([f.partition for f in listing.files], columns))
    if kept.all() or not kept.any():
        return None
    unwanted = (file.name for file, keep in zip(listing.files, kept, strict=True) if not keep)
    plan = source.without_files(frozenset(unwanted)).plan()
    # A column that the files hold themselves need not agree with its folder.
    known = source.split_constants(plan)
    return plan if known is not None and known.schema.names == columns.names else None
