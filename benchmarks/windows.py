"""Steps on each key's ordered rows, and the job `next_item`, beside DuckDB and Polars.

`WORKS` chooses among them, and `REPEATS` says how often each runs.
"""

import os

import duckdb

from benchmarks import data
from benchmarks.measure import OUT, in_turns, inside, recordmill, steps
from benchmarks.relational import HOT, ROWS, THEIRS
from benchmarks.results import Result, costs, versus
from benchmarks.window_peers import GAP, LENGTH, QUERY

SCALED_ROWS = 5_000_000
_BY_USER = {"key": "user", "order_by": "ts"}
_COLUMNS = {
    "before": "lag(item, 7)",
    "so_far": "sum(item)",
    "mean": "avg(item) over (rows 6 preceding)",
}
WORKS = {
    "window": _BY_USER | {"columns": _COLUMNS},
    "sessionize": {"key": "user", "time": "ts", "gap": GAP},
    "sql": {"key": "user", "query": QUERY},
    "sequences": _BY_USER | {"columns": "item", "length": LENGTH, "min_length": 1},
    "next_item": {},
}


def chosen():
    names = os.environ.get("WORKS", "").split()
    return [work for work in WORKS if not names or work in names]


def source(work, rows, hot):
    return (data.visit_log if work == "next_item" else data.visits)(rows, hot)


def ours(work, rows, hot=0):
    path = source(work, rows, hot)
    if work == "next_item":
        return recordmill("run", work, "--set", f"input={path}", "--set", f"output={OUT}")
    reader = {"type": "read_parquet", "path": path}
    return steps(reader, {"type": work, **WORKS[work]}, to="parquet")


def contents(folder):
    """By part, the count and a hash of its rows. Means are rounded, for their last digits."""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        found = {}
        for part in sorted({file.parent for file in folder.glob("**/part-*.parquet")}):
            rows = connection.sql(f"FROM '{part}/part-*.parquet'")
            if "mean" in rows.columns:
                rows = rows.select("* REPLACE (round(mean * 420) AS mean)")
            counted = rows.query("t", "SELECT count(*), sum(hash(t)) FROM t").fetchone()
            found[part.relative_to(folder)] = counted
        return found


def windows():
    repeats = int(os.environ.get("REPEATS", "1"))
    for work in chosen():
        (own,), peers = in_turns(ours(work, ROWS), repeats=repeats), {}
        wanted = contents(OUT)
        for peer in ("DuckDB", "Polars"):
            job = inside("window_peers.py", peer, work, source(work, ROWS, 0), THEIRS, out=THEIRS)
            (peers[peer],) = in_turns(job, repeats=repeats)
            assert wanted and contents(THEIRS) == wanted, f"{work}: {peer} gives other rows"
        best, other = sorted(peers, key=lambda peer: peers[peer].cpu)
        what = f"{work}, in {own.megabytes:.0f} against {peers[best].megabytes:.0f} MB"
        rivals = f"{best}; {other} {peers[other].cpu:.3g}"
        yield versus(what, own.cpu, peers[best].cpu, rivals, unit="CPU s")


def windows_of_one_key():
    hot, suffix = list(HOT.items())[-1]
    for work in chosen():
        cost = ours(work, ROWS, hot).run()
        yield Result(f"{work}{suffix}", f"{cost.cpu:.3g} CPU s", megabytes=cost.megabytes)


def windows_at_scale():
    for work in chosen():
        small, large = in_turns(ours(work, SCALED_ROWS), ours(work, 10 * SCALED_ROWS), repeats=1)
        what = f"50 million rows against 5 million, {work}, in {large.megabytes:.0f} MB"
        yield costs(what, large.wall, small.wall, "s")
        yield costs("The same in CPU time", large.cpu, small.cpu, "CPU s")


CASES = [windows, windows_of_one_key, windows_at_scale]
