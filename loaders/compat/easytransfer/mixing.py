"""The order of rows in training."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from recordmill.batches import concat


def shuffled(
    batches: Iterable[pa.RecordBatch], buffer_rows: int, random: np.random.Generator
) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows > buffer_rows:
            mixed = concat(held).take(random.permutation(rows))
            rows = buffer_rows // 2
            held = [mixed.slice(0, rows)]
            yield mixed.slice(rows)
    if rows:
        yield concat(held).take(random.permutation(rows))
