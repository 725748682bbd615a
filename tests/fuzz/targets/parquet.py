"""Our Parquet encoders against Arrow's reader, and our decoders against its writer."""

import pyarrow as pa
import pyarrow.parquet as pq

from recordmill.io_connectors import ParquetSink, ParquetSource
from tests.fuzz.inputs import column, mutated, overwritten, read, size, stored, text
from tests.support.helpers import write_table
from tests.support.tiny_sizes import resized


def _table(rng):
    words, rows = [text(rng)[:40] for _ in range(1 + size(rng))], 1 + size(rng, 300)
    makers = {
        pa.string(): lambda rng: rng.choice(words),
        pa.int32(): size,
        pa.int64(): lambda rng: rng.getrandbits(rng.choice([1, 63])),
        pa.list_(pa.string()): lambda rng: rng.choices([*words, None], k=size(rng, 9)),
    }
    return pa.table({str(kind): column(rng, make, kind, rows) for kind, make in makers.items()})


def fuzz_parquet_writer(rng, folder):
    page, dictionary = rng.choice([50, 1000, 1 << 20]), rng.choice([9, 200, 1 << 20])
    table = _table(rng)
    with resized(parquet_page=page, parquet_dictionary=dictionary):
        write_table(ParquetSink(path=folder / "out"), table)
    assert pq.read_table(next((folder / "out").glob("part-*"))).to_pylist() == table.to_pylist()


def _read_flat(path):
    with resized(fewest_flat_rows=0):
        return read(ParquetSource(path=path))


def fuzz_parquet_pages(rng, folder):
    table, file = _table(rng), pa.BufferOutputStream()
    pq.write_table(
        table,
        file,
        compression=rng.choice(["none", "none", "snappy", "zstd"]),
        data_page_version=rng.choice(["1.0", "2.0"]),
        data_page_size=rng.choice([20, 1000]),
        dictionary_pagesize_limit=rng.choice([30, 1 << 20]),
        write_batch_size=rng.choice([7, 100]),
    )
    content = file.getvalue().to_pybytes()
    assert _read_flat(stored(folder, "a.parquet", content)).equals(table)
    # The last column's pages and the footer are Arrow's to read.
    last = pq.read_metadata(folder / "a.parquet").row_group(0).column(3)
    end = last.dictionary_page_offset or last.data_page_offset
    pages = content[4:end]
    damaged = rng.choice([overwritten(rng, pages), mutated(rng, pages, [pages])])
    content = content[:4] + damaged[: len(pages)].ljust(len(pages), b"\0") + content[end:]
    _read_flat(stored(folder, "b.parquet", content))
