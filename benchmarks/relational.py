"""Steps that relate rows, Parquet to Parquet, beside DuckDB doing the same in SQL."""

import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks import data
from benchmarks.measure import OUT, Job, in_turns, steps
from benchmarks.results import Result, versus

ROWS = 20_000_000
THEIRS = data.FOLDER / "theirs"


@dataclass(frozen=True)
class Work:
    name: str
    step: dict
    sql: str
    ordered: bool = False

    def ours(self, rows, hot):
        return steps(
            {"type": "read_parquet", "path": data.events(rows, hot)}, self.step, to="parquet"
        )

    def theirs(self, rows, hot):
        script = Path(__file__).with_name("in_duckdb.py")
        query = self.sql.format(events=f"'{data.events(rows, hot)}'")
        return Job([sys.executable, script, query, THEIRS], THEIRS)


WORKS = [
    Work(
        "`sort`",
        {"type": "sort", "by": ["user", "ts"]},
        "FROM {events} ORDER BY user, ts, id",
        True,
    ),
    Work(
        "`group_by`",
        {
            "type": "group_by",
            "key": "user",
            "columns": {"n": "count(*)", "mean": "avg(item)", "last": "max(ts)"},
        },
        "SELECT user, count(*) n, avg(item) mean, max(ts) AS last FROM {events} GROUP BY user",
    ),
]


def require_equal(ordered):
    """Every row of ours is one of DuckDB's, as often and, if `ordered`, in the same place."""
    place = ", row_number() OVER ()" if ordered else ""
    ours, theirs = (f"SELECT *{place} FROM '{folder}/part-*.parquet'" for folder in (OUT, THEIRS))
    with duckdb.connect(config={"temp_directory": str(data.FOLDER / "scratch")}) as connection:
        connection.execute("SET enable_progress_bar = false")
        queries = [ours, theirs, f"{ours} EXCEPT ALL {theirs}"]
        counts = [connection.sql(f"SELECT count(*) FROM ({one})").fetchone()[0] for one in queries]
    assert counts[0] == counts[1] > 0 and counts[2] == 0, f"the outputs differ: {counts}"


def relations():
    for work in WORKS:
        for hot in (0, 0.6):
            ours, theirs = in_turns(work.ours(ROWS, hot), work.theirs(ROWS, hot))
            require_equal(work.ordered)
            what = work.name + (", one key with 60% of the rows" if hot else "")
            yield versus(what, ours.cpu, theirs.cpu, "DuckDB", unit="CPU s")
            yield Result("Its memory", f"{ours.megabytes:.0f} against {theirs.megabytes:.0f} MB")


CASES = [relations]
