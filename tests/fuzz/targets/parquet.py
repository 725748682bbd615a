"""Our Parquet encoders, against Arrow's reader."""

import pyarrow as pa
import pyarrow.parquet as pq

from recordmill.io_connectors import ParquetSink
from recordmill.io_connectors.formats.parquet import column_chunks, writer
from tests.fuzz.inputs import column, size, text
from tests.helpers import write_table


def fuzz_parquet_writer(rng, folder):
    writer._PAGE_BYTES = rng.choice([50, 1000, 1 << 20])
    column_chunks._DICTIONARY_BYTES = rng.choice([9, 200, 1 << 20])
    words, rows = [text(rng)[:40] for _ in range(1 + size(rng))], 1 + size(rng, 300)
    makers = {
        pa.string(): lambda rng: rng.choice(words),
        pa.int32(): size,
        pa.int64(): lambda rng: rng.getrandbits(rng.choice([1, 63])),
        pa.list_(pa.string()): lambda rng: rng.choices([*words, None], k=size(rng, 9)),
    }
    table = pa.table({str(kind): column(rng, make, kind, rows) for kind, make in makers.items()})
    write_table(ParquetSink(path=folder / "out"), table)
    assert pq.read_table(next((folder / "out").glob("part-*"))).to_pylist() == table.to_pylist()
