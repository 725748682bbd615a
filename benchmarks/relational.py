"""Steps that relate rows, Parquet to Parquet, beside DuckDB doing the same in SQL."""

import itertools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks import data
from benchmarks.measure import OUT, Job, in_turns, steps
from benchmarks.results import costs, versus

ROWS = 20_000_000
THEIRS = data.FOLDER / "theirs"
HOT = {0: "", 0.6: ", one key with 60% of the rows"}


@dataclass(frozen=True)
class Work:
    name: str
    step: dict
    sql: str
    right: Callable | None = None
    """The second input, for a number of rows and a hot share."""
    ordered: bool = False
    left: Callable = data.events

    def inputs(self, rows, hot):
        return {"events": self.left(rows, hot)} | (
            {"other": self.right(rows, hot)} if self.right else {}
        )

    def ours(self, rows, hot):
        paths = self.inputs(rows, hot)
        readers = [{"type": "read_parquet", "name": n, "path": path} for n, path in paths.items()]
        return steps(*readers, self.step | {"input": list(paths)}, to="parquet")

    def theirs(self, rows, hot):
        query = self.sql.format(**{n: f"'{path}'" for n, path in self.inputs(rows, hot).items()})
        return Job(
            [sys.executable, Path(__file__).with_name("in_duckdb.py"), query, THEIRS], THEIRS
        )


WORKS = [
    Work(
        "broadcast_join",
        {"type": "join", "key": "item"},
        "FROM {events} JOIN {other} USING (item)",
        lambda rows, hot: data.facts("item", 50_000),
    ),
    Work(
        "large_join",
        {"type": "join", "key": "user"},
        "FROM {events} JOIN {other} USING (user)",
        lambda rows, hot: data.facts("user", rows),
        # As many users as rows, or DuckDB would see from the statistics that few can match.
        left=lambda rows, hot: data.events(rows, hot, 1),
    ),
    Work(
        "as_of_join",
        {"type": "join", "key": "user", "time": {"ts": "since"}, "how": "left"},
        "SELECT e.*, since, level FROM {events} e ASOF LEFT JOIN {other} p "
        "ON e.user = p.user AND e.ts > p.since",
        data.profiles,
    ),
    Work(
        "group_by",
        {"type": "group_by", "key": "user", "columns": {"n": "count(*)", "mean": "avg(item)"}},
        "SELECT user, count(*) n, avg(item) mean FROM {events} GROUP BY user",
    ),
    Work(
        "sort",
        {"type": "sort", "by": ["user", "ts"]},
        "FROM {events} ORDER BY user, ts, id",
        ordered=True,
    ),
    Work(
        "history",
        {
            "type": "history",
            "key": "user",
            "time": "ts",
            "columns": {
                "seen": {"value": "list(item)", "last": 50},
                "views": {"value": "count(*)", "within": 7 * 86_400},
            },
        },
        # The frame of the list ends before the row's ties.
        """SELECT * EXCLUDE tied,
            coalesce(list(item) OVER (own ORDER BY ts, id
                ROWS BETWEEN tied + 50 PRECEDING AND tied + 1 PRECEDING), []) seen,
            count(*) OVER (own ORDER BY ts RANGE BETWEEN 604800 PRECEDING AND 1 PRECEDING) AS views
        FROM (SELECT *, row_number() OVER (PARTITION BY user, ts ORDER BY id) - 1 tied
            FROM {events})
        WINDOW own AS (PARTITION BY user)""",
    ),
]


def chosen():
    names = os.environ.get("WORKS", "").split()
    return [work for work in WORKS if not names or work.name in names]


def require_equal(ordered):
    """Both have the same rows, as often and, if `ordered`, in the same places."""
    place = ", row_number() OVER ()" if ordered else ""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        ours, theirs = (
            connection.sql(
                "SELECT count(*), sum(hash(t)) "
                f"FROM (SELECT *{place} FROM '{one}/part-*.parquet') t"
            ).fetchone()
            for one in (OUT, THEIRS)
        )
    assert ours == theirs and ours[0], f"the outputs differ: {ours} and {theirs}"


def relations():
    for work, (hot, suffix) in itertools.product(chosen(), HOT.items()):
        options = {"repeats": 1} if hot else {}
        ours, theirs = in_turns(work.ours(ROWS, hot), work.theirs(ROWS, hot), **options)
        require_equal(work.ordered)
        what = f"{work.name}{suffix}, in {ours.megabytes:.0f} against {theirs.megabytes:.0f} MB"
        yield versus(what, ours.cpu, theirs.cpu, "DuckDB", unit="CPU s")


def relations_at_scale():
    for work, (hot, suffix) in itertools.product(chosen(), HOT.items()):
        small, large = in_turns(work.ours(ROWS, hot), work.ours(10 * ROWS, hot), repeats=1)
        what = f"200 million rows against 20 million, {work.name}{suffix}"
        yield costs(f"{what}: time", large.wall, small.wall, "s")
        yield costs(f"{what}: memory", large.megabytes, small.megabytes, "MB")


CASES = [relations, relations_at_scale]
