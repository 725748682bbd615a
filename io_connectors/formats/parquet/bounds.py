"""The least and the greatest value of each row group, as the footer has them."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

# By stored type, the least value that needs no care: Spark's old calendar may move earlier ones.
_LEAST_TRUSTED = {
    **dict.fromkeys([pa.int8(), pa.int16(), pa.int32(), pa.int64()], -(2**63)),
    pa.date32(): 0,
    **{pa.timestamp(unit, zone): 0 for unit in ("ms", "us") for zone in (None, "UTC")},
}


def stored_bounds(
    file: pq.ParquetFile, groups: Sequence[int], field: pa.Field
) -> tuple[pa.Array, pa.Array]:
    """As the planned type of `field`, with null where they are not known."""
    unknown = pa.nulls(len(groups), field.type)
    leaves = (n for n, leaf in enumerate(file.schema) if leaf.path == leaf.name == field.name)
    if (number := next(leaves, None)) is None:
        return unknown, unknown
    # Going by the file's own type: the footer's Arrow schema may name another unit.
    kind = file.schema.to_arrow_schema().field(field.name).type
    leaf, trusted = file.schema.column(number), _LEAST_TRUSTED.get(kind)
    is_alike = pa.types.is_integer(kind) == pa.types.is_integer(field.type)
    if trusted is None or not is_alike or leaf.physical_type == "INT96":
        return unknown, unknown
    pairs = []
    for known in (file.metadata.row_group(group).column(number).statistics for group in groups):
        is_known = known is not None and known.has_min_max and known.min_raw >= trusted
        pairs.append((known.min_raw, known.max_raw) if is_known else (None, None))
    try:
        least, greatest = (
            pa.array(ends, kind).cast(field.type) for ends in zip(*pairs, strict=True)
        )
    except (pa.ArrowException, OverflowError):
        return unknown, unknown
    return least, greatest
