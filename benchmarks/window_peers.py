"""window_peers.py PEER WORK SOURCE FOLDER: the works of windows.py, on two threads."""

import os
import sys

LENGTH, GAP, FEWEST = 20, 1800, 5
_IN_ORDER = "WINDOW own AS (PARTITION BY user ORDER BY ts, id)"
QUERY = (
    "SELECT *, row_number() OVER own AS nth, ts - lag(ts) OVER own AS pause, "
    f"count(*) OVER (PARTITION BY user, item) AS repeats FROM input {_IN_ORDER}"
)
_QUERIES = {
    "window": f"""SELECT *, lag(item, 7) OVER own AS before,
        (sum(item) OVER (own ROWS UNBOUNDED PRECEDING))::BIGINT AS so_far,
        avg(item) OVER (own ROWS 6 PRECEDING) AS mean FROM input {_IN_ORDER}""",
    "sessionize": f"""SELECT * EXCLUDE starts,
        (sum(starts) OVER (own ROWS UNBOUNDED PRECEDING))::BIGINT AS session
        FROM (SELECT *, coalesce(ts - lag(ts) OVER own > {GAP}, false)::INT AS starts
            FROM input {_IN_ORDER}) {_IN_ORDER}""",
    "sql": QUERY,
    "sequences": f"""FROM (SELECT user,
        list(item) OVER (own ROWS BETWEEN {LENGTH} PRECEDING AND 1 PRECEDING) AS item,
        ts, id, [input.item] AS item_next FROM input {_IN_ORDER}) WHERE item IS NOT NULL""",
}


def in_duckdb(work, source, folder):
    import duckdb

    db = duckdb.connect(config={"threads": 2, "temp_directory": f"{folder}/scratch"})
    db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")

    def write(query, part=""):
        os.makedirs(f"{folder}/{part}", exist_ok=True)
        db.execute(f"COPY ({query}) TO '{folder}/{part}/part-0.parquet' (COMPRESSION snappy)")

    if work != "next_item":
        db.execute(f"CREATE VIEW input AS FROM '{source}'")
        return write(_QUERIES[work])
    db.execute(f"CREATE TABLE events AS FROM read_csv('{source}', types={{ts: TIMESTAMPTZ}})")
    rare = " OR ".join(
        f"{name} IN (SELECT {name} FROM events GROUP BY 1 HAVING count(*) < {FEWEST})"
        for name in ("user_id", "item_id")
    )
    while db.execute(f"DELETE FROM events WHERE {rare}").fetchone()[0]:
        pass
    db.execute(
        f"""CREATE TABLE placed AS SELECT user_id, item_id, ts, id,
            (sum(starts) OVER (own ROWS UNBOUNDED PRECEDING))::BIGINT AS session, later
        FROM (SELECT *, rowid AS id,
            coalesce(ts - lag(ts) OVER own > INTERVAL {GAP} SECONDS, false)::INT AS starts,
            count(*) OVER (PARTITION BY user_id) - row_number() OVER own AS later
            FROM events WINDOW own AS (PARTITION BY user_id ORDER BY ts, rowid))
        WINDOW own AS (PARTITION BY user_id ORDER BY ts, id);
        CREATE TABLE ids AS SELECT item_id, 1 + row_number() OVER (ORDER BY count(*) DESC, item_id)
            AS number FROM placed WHERE later > 1 GROUP BY 1;
        CREATE TABLE windows AS SELECT user_id, list(coalesce(number, 1)) OVER (
                PARTITION BY user_id, session ORDER BY ts, id
                ROWS BETWEEN {LENGTH} PRECEDING AND 1 PRECEDING) AS items,
            ts, session, [coalesce(number, 1)] AS item_id_next, later, id
        FROM placed LEFT JOIN ids USING (item_id) QUALIFY items IS NOT NULL"""
    )
    rows = "SELECT user_id, items AS item_id, ts, session, item_id_next FROM windows WHERE later"
    write(f"{rows} > 1 ORDER BY hash(id)", "train")
    write(f"{rows} = 1", "eval")
    return write(f"{rows} = 0", "test")


def in_polars(work, source, folder):
    os.environ["POLARS_MAX_THREADS"] = "2"
    import polars as pl

    def write(rows, part=""):
        os.makedirs(f"{folder}/{part}", exist_ok=True)
        rows.lazy().sink_parquet(f"{folder}/{part}/part-0.parquet", compression="snappy")

    def with_lists(rows, name, key):
        """Of rows that are in order."""
        rows = rows.with_row_index("place")
        earlier = rows.rolling("place", period=f"{LENGTH}i", closed="left", group_by=key)
        lists = earlier.agg(name).select(name)
        rows = rows.with_columns(pl.concat_list(name).alias(f"{name}_next")).drop(name, "place")
        return pl.concat([rows, lists], how="horizontal").filter(pl.col(name).list.len() > 0)

    item, ts = pl.col("item"), pl.col("ts")
    if work != "next_item":
        rows = pl.scan_parquet(source).sort("user", "ts", "id")
        if work == "sequences":
            rows = with_lists(rows, "item", "user")
            return write(rows.select("user", "item", "ts", "id", "item_next"))
        columns = {
            "window": {
                "before": item.shift(7).over("user"),
                "so_far": item.cum_sum().over("user"),
                "mean": item.rolling_mean(7, min_samples=1).over("user"),
            },
            "sessionize": {
                "session": (ts.diff() > GAP).fill_null(False).cum_sum().over("user").cast(pl.Int64)
            },
            "sql": {
                "nth": pl.int_range(1, pl.len() + 1).over("user"),
                "pause": ts.diff().over("user"),
                "repeats": pl.len().over("user", "item").cast(pl.Int64),
            },
        }
        return write(rows.with_columns(**columns[work]))
    types = {"user_id": pl.Categorical, "item_id": pl.Categorical, "ts": pl.Datetime("us", "UTC")}
    rows, before = pl.read_csv(source, schema=types), None
    while before != (before := len(rows)):
        rows = rows.filter(*(pl.len().over(name) >= FEWEST for name in ("user_id", "item_id")))
    rows = rows.sort(pl.col("user_id").to_physical(), "ts", maintain_order=True)
    starts = (ts.diff().dt.total_seconds() > GAP).fill_null(False)
    rows = rows.with_columns(
        session=starts.cum_sum().over("user_id").cast(pl.Int64),
        later=pl.int_range(pl.len() - 1, -1, -1).over("user_id"),
    )
    counts = rows.filter(pl.col("later") > 1).group_by("item_id").len()
    ids = counts.sort("len", pl.col("item_id").cast(pl.String), descending=[True, False])
    ids = ids.with_row_index("number", 2).drop("len")
    rows = rows.join(ids, "item_id", "left", maintain_order="left")
    rows = rows.with_columns(item_id=pl.col("number").fill_null(1).cast(pl.Int64))
    rows = with_lists(rows, "item_id", ["user_id", "session"])
    names = pl.col("user_id").cast(pl.String), "item_id", "ts", "session", "item_id_next"
    train = rows.filter(pl.col("later") > 1).sample(fraction=1, shuffle=True, seed=0)
    write(train.select(names), "train")
    write(rows.filter(later=1).select(names), "eval")
    return write(rows.filter(later=0).select(names), "test")


if __name__ == "__main__":
    peer, *arguments = sys.argv[1:]
    {"DuckDB": in_duckdb, "Polars": in_polars}[peer](*arguments)
