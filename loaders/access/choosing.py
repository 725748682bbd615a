"""The best way to read a dataset by row number."""

from __future__ import annotations

import pyarrow as pa

from recordmill.contracts import Source, SourcePlan
from recordmill.io_connectors.datasets.file_source import NEVER_CUT, FileSource
from recordmill.loaders.access.base import RowAccess
from recordmill.loaders.access.by_blocks import ByBlocks
from recordmill.loaders.access.by_offsets import ByOffsets
from recordmill.loaders.access.shards import Shards


def plan_by_shard(source: Source) -> SourcePlan | None:
    """If all of the input is indexed: a plan with a split for each shard, which reads no rows."""
    if not (isinstance(source, FileSource) and source._reads_by_index) or source.max_bad_rows:
        return None
    if source.origin:
        return None
    listing = source.list_files()
    if not (listing.manifest and all(file.index for file in listing.files)):
        return None
    plan = source.model_copy(update={"split_bytes": NEVER_CUT}).plan()
    is_alike = len({getattr(split, "codec", None) == "none" for split in plan.splits}) == 1
    return (
        plan if is_alike and len(plan.splits) == len(listing.files) and not plan.guessed else None
    )


def through_indexes(source: FileSource, plan: SourcePlan, schema: pa.Schema) -> RowAccess:
    shards = Shards(source, plan, schema)
    has_blocks = shards.splits[0].codec != "none" or source.format == "arrow"
    return ByBlocks(shards) if has_blocks else ByOffsets(shards)
