"""One pass over an input, by us or by its library: readers.py READER ROWS PLACE [TABLE]."""

import itertools
import json
import lzma
import sys

import adbc_driver_postgresql.dbapi
import adbc_driver_sqlite.dbapi
import duckdb
import fastavro
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.orc
import python_calamine
from clock import clock

import recordmill
from recordmill.io_connectors.detect import open_source


def ours(place, table=None):
    source = open_source(place, None, {"table": table} if table else {})[1]

    def read():
        plan = source.plan()
        for split in plan.splits:
            yield from map(len, source.read(split, plan.schema, recordmill.Context()))

    return read()


def arrow(path):
    file = pa.ipc.open_file(pa.OSFile(path))
    for number in range(file.num_record_batches):
        yield len(file.get_batch(number))


def orc(path):
    file = pyarrow.orc.ORCFile(path)
    yield from (len(file.read_stripe(number)) for number in range(file.nstripes))


def avro(path):
    with open(path, "rb") as file:
        yield sum(1 for _ in fastavro.reader(file))


def avro_to_arrow(path):
    with open(path, "rb") as file:
        rows = fastavro.reader(file)
        while some := list(itertools.islice(rows, 1000)):
            yield len(pa.array(some))


def python_json(path):
    with open(path) as file:
        yield len(json.load(file))


def duckdb_json(path):
    connection = duckdb.connect(config={"threads": 1})
    yield from map(len, connection.read_json(path).to_arrow_reader(10_000))


def xz(path):
    options = pyarrow.csv.ReadOptions(use_threads=False)
    with lzma.open(path) as file:
        yield from map(len, pyarrow.csv.open_csv(file, options))


def excel(path):
    yield len(python_calamine.load_workbook(path).get_sheet_by_index(0).to_python()) - 1


def sql(place, table):
    driver = adbc_driver_postgresql if "://" in place else adbc_driver_sqlite
    with driver.dbapi.connect(place) as connection, connection.cursor() as cursor:
        cursor.execute(f"select * from {table}")
        yield from map(len, cursor.fetch_record_batch())


if __name__ == "__main__":
    reader, (rows, *arguments) = globals()[sys.argv[1]], sys.argv[2:]
    counts = reader(*arguments)
    with clock():
        found = sum(counts)
    assert found == int(rows)
