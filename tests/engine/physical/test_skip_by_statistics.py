import datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recordmill.io_connectors import ParquetSource
from tests.support.workbench import values

START = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
TIMES = [START + datetime.timedelta(hours=n) for n in range(100)]
TABLE = pa.table(
    {
        "id": pa.array(range(100), pa.int32()),
        "gaps": [None if n % 3 or 20 <= n < 30 else n for n in range(100)],
        "ts": pa.array(TIMES, pa.timestamp("s", "UTC")),
        "day": [time.date() for time in TIMES],
        "x": [float("nan") if n == 5 else float(n) for n in range(100)],
        "Text": [str(n) for n in range(100)],
    }
)


@pytest.fixture
def decoded(job, resize, monkeypatch):
    """The splits that are read, of ten."""
    resize(small_batch=1)
    splits, read = [], ParquetSource.read_split

    def noting(self, split, *more):
        splits.append(split.start)
        return read(self, split, *more)

    monkeypatch.setattr(ParquetSource, "read_split", noting)
    return splits


@pytest.mark.parametrize(
    ("where", "splits"),
    [
        ("id < 10", 1),
        ("id <= 10", 2),
        ("ID = 19", 1),
        ("89 < id", 1),
        ("id between 19 and 20.5 and x > 0", 2),
        ("id > 100", 0),
        ("gaps >= 90", 2),
        ("ts >= '2026-01-04 18:00:00'", 1),
        ("ts < timestamptz '2026-01-01 12:00:00+02'", 1),
        ("day = date '2026-01-05'", 1),
        ("id < 10 or id > 89", 10),
        ("id not between 0 and 89", 10),
        ("id < gaps + 1", 10),
        ("x > 95", 10),
        ("text < '2'", 10),
    ],
)
def test_only_splits_that_may_pass_are_decoded(job, decoded, where, splits):
    pq.write_table(TABLE, "in.parquet", row_group_size=10)
    reader = {"type": "read_parquet", "path": "in.parquet", "split_bytes": 1}
    writer = {"type": "write_parquet", "path": "out", "allow_empty": True}
    summary = job.run(reader, {"type": "filter", "where": where}, writer)
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.register("given", TABLE)
        connection.execute("CREATE TABLE rows AS FROM given")
        wanted = [id for (id,) in connection.sql(f"SELECT id FROM rows WHERE {where}").fetchall()]
    assert values("out") == wanted and len(decoded) == splits
    assert (summary.rows_read, summary.rows_filtered) == (100, 100 - len(wanted))


@pytest.mark.parametrize(
    "options", [{"write_statistics": False}, {"use_deprecated_int96_timestamps": True}]
)
def test_without_bounds_all_is_decoded(job, decoded, options):
    pq.write_table(TABLE, "in.parquet", row_group_size=10, **options)
    reader = {"type": "read_parquet", "path": "in.parquet", "split_bytes": 1}
    out = job.through(reader, {"type": "filter", "where": "ts < '2026-01-01 03:00:00'"})
    assert values(out) == [0, 1, 2] and len(decoded) == 10
