"""Which columns are worth a dictionary.

Arrow tries one for each, and on a column of mostly distinct numbers that takes three times as long
as writing them, only to give up.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_SAMPLE_ROWS = 8192
# Arrow gives up at 1 MiB. A column with that many values repeats about this share of a sample.
_FEWEST_REPEATS = 0.03


def dictionary_columns(rows: pa.RecordBatch) -> bool | list[str]:
    """For Arrow's `use_dictionary`, from a file's first row group."""
    if len(rows) < 4 * _SAMPLE_ROWS:
        return True
    picked = np.linspace(0, len(rows) - 1, _SAMPLE_ROWS, dtype=np.int64)
    distinct = {
        name
        for name, column in zip(rows.schema.names, rows.columns, strict=True)
        if pa.types.is_primitive(column.type) and _seldom_repeats(column, picked)
    }
    if not distinct:
        return True
    file = pa.BufferOutputStream()
    pq.write_metadata(rows.schema, file)
    leaves = pq.read_metadata(pa.BufferReader(file.getvalue())).schema
    return [leaf.path for leaf in leaves if leaf.path not in distinct]


def _seldom_repeats(column: pa.Array, picked: np.ndarray) -> bool:
    # In a sorted column, a value's repeats lie next to it.
    samples = (sample.drop_null() for sample in (column.take(picked), column[:_SAMPLE_ROWS]))
    return all(len(pc.unique(sample)) > (1 - _FEWEST_REPEATS) * len(sample) for sample in samples)
