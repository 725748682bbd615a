"""The click log in other formats. The slow writers repeat its first 100,000 rows."""

import io
import lzma

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

from benchmarks.data import click_batches, clicks, kept

_BLOCK_ROWS = 100_000
_BATCH_ROWS = 10_000


def _block():
    return pa.table(next(click_batches(_BLOCK_ROWS)))


@kept(".arrow")
def clicks_arrow(path, rows):
    with pa.ipc.new_file(path, _block().schema) as writer:
        for batch in click_batches(rows):
            writer.write_table(pa.table(batch), _BATCH_ROWS)


@kept(".orc")
def clicks_orc(path, rows):
    with pyarrow.orc.ORCWriter(str(path), compression="zstd", stripe_size=16 << 20) as writer:
        for batch in click_batches(rows):
            writer.write(pa.table(batch))


@kept(".avro")
def clicks_avro(path, rows):
    import fastavro

    block, sync = _block(), bytes(range(16))
    kinds = {pa.int64(): "long", pa.string(): "string"}
    fields = [{"name": field.name, "type": ["null", kinds[field.type]]} for field in block.schema]
    schema, stored = {"type": "record", "name": "click", "fields": fields}, io.BytesIO()
    fastavro.writer(stored, schema, block.to_pylist(), "deflate", sync_marker=sync)
    header, _, body = stored.getvalue().partition(sync)
    path.write_bytes(header + sync + body * (rows // _BLOCK_ROWS))


@kept(".json")
def clicks_json(path, rows):
    (items,) = (
        duckdb.from_arrow(_block())
        .query("c", "select string_agg(to_json(c), ',\n') from c")
        .fetchone()
    )
    with path.open("w") as file:
        for number in range(rows // _BLOCK_ROWS):
            file.write(",\n" if number else "[")
            file.write(items)
        file.write("]")


@kept(".csv.xz")
def clicks_xz(path, rows):
    header, body = clicks(_BLOCK_ROWS).read_bytes().split(b"\n", 1)
    members = lzma.compress(body, preset=1) * (rows // _BLOCK_ROWS)
    path.write_bytes(lzma.compress(header + b"\n") + members)


@kept(".xlsx")
def clicks_excel(path, rows):
    import xlsxwriter

    block = _block()[:rows]
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for place, name in enumerate(block.column_names):
            sheet.write_column(0, place, [name, *block[name].to_pylist()])


def fill(connection, table, rows):
    with connection, connection.cursor() as cursor:
        cursor.adbc_ingest("block", _block(), mode="replace")
        cursor.execute(f"create table {table} as select * from block")
        for _ in range(rows // _BLOCK_ROWS - 1):
            cursor.execute(f"insert into {table} select * from block")
        connection.commit()


@kept(".sqlite")
def clicks_sqlite(path, rows):
    from adbc_driver_sqlite import dbapi

    path.unlink(missing_ok=True)
    fill(dbapi.connect(str(path)), "clicks", rows)


@kept(".parquet")
def one_row_group(path, megabytes, columns):
    """Random floats, which do not compress."""
    rows, random = megabytes * 10**6 // (8 * columns), np.random.default_rng(0)
    table = pa.table({f"c{number}": random.random(rows) for number in range(columns)})
    pq.write_table(table, path, row_group_size=rows)
