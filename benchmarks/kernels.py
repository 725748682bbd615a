"""Kernels beside the Arrow calls that would do their work, on a million orders in batches."""

import io
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.everyday import ROWS
from benchmarks.everyday_data import orders
from benchmarks.results import versus
from recordmill.io_connectors.codecs.value_text import TEXT, joined, scalar_text
from recordmill.io_connectors.formats.csv._columns import cut
from recordmill.io_connectors.formats.csv.layout import Layout
from recordmill.io_connectors.formats.csv.records import parse_cells

_BATCH_ROWS, _BATCHES = 20_000, 50


def _beside(what, ours, theirs, inputs):
    def seconds(function):
        start = time.process_time()
        for one in inputs:
            function(one)
        return time.process_time() - start

    own, other = (min(seconds(function) for _ in range(3)) for function in (ours, theirs))
    return versus(what, own, other, "Arrow")


def _as_csv(batch):
    pyarrow.csv.write_csv(
        batch, text := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False)
    )
    return pa.py_buffer(text.getvalue())


def kernels():
    stream = pq.ParquetFile(orders(ROWS)).iter_batches(_BATCH_ROWS)
    batches = [next(stream) for _ in range(_BATCHES)]
    for name, kind in [("quantity", "Integers"), ("price", "Prices"), ("ts", "Timestamps")]:
        columns = [batch[name] for batch in batches]
        yield _beside(f"{kind} as text", scalar_text, lambda one: one.cast(TEXT), columns)
    texts = [[column.cast(TEXT) for column in batch.columns] for batch in batches]
    comma = pa.scalar(",", TEXT)
    yield _beside(
        "Joining cells",
        lambda cells: joined(*cells, separator=",", null=""),
        lambda cells: pc.binary_join_element_wise(*cells, comma, null_handling="replace"),
        texts,
    )
    names = tuple(batches[0].schema.names)
    layout = Layout(names=names, delimiter=",", quoting=True, has_header=False, preamble=b"")
    places = tuple(range(len(names)))
    yield _beside(
        "Cutting quoted CSV",
        lambda text: cut(text, ord(","), True, _BATCH_ROWS, len(names), places),
        lambda text: parse_cells(text, layout, places),
        list(map(_as_csv, batches)),
    )


CASES = [kernels]
