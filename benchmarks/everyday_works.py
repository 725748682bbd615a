"""What people do with tables every day."""

from benchmarks.work import Work


def conversion(what, inputs, to="parquet"):
    return Work(what, inputs, [], "FROM {0}", lambda pl, rows: rows, to=to)


def join(what, inputs, key):
    return Work(
        what,
        inputs,
        [{"type": "join", "key": key}],
        f"FROM {{0}} JOIN {{1}} USING ({key})",
        lambda pl, rows, other: rows.join(other, key),
    )


def sort(what, inputs, *by, last):
    """Ties stay in input order, which `last` gives."""
    return Work(
        what,
        inputs,
        [{"type": "sort", "by": list(by)}],
        f"FROM {{0}} ORDER BY {', '.join(by)}, {last}",
        lambda pl, rows: rows.sort(*by, maintain_order=True),
        is_ordered=True,
    )


def _selected(columns):
    return ", ".join(f"{sql} AS {name}" for name, sql in columns.items())


_DERIVED = {"total": "price * quantity", "region": "lower(country)", "hour": "hour(ts)"}
_WHERE = "price > 20 AND country <> 'US'"
_TOTALS = {"orders": "count(*)", "products": "count(DISTINCT product)", "most": "max(price)"}
WORKS = {
    "csv": conversion("Quoted CSV to Parquet", "orders_csv"),
    "gzip": conversion("The same from gzip", "orders_gzip"),
    "to_csv": conversion("Parquet to CSV", "orders", "csv"),
    "to_jsonl": conversion("Parquet to JSONL", "orders", "jsonl"),
    "filter": Work(
        "`filter` and `derive`",
        "orders",
        [{"type": "filter", "where": _WHERE}, {"type": "derive", "columns": _DERIVED}],
        f"SELECT *, {_selected(_DERIVED)} FROM {{0}} WHERE {_WHERE}",
        lambda pl, rows: rows.filter(pl.col.price > 20, pl.col.country != "US").with_columns(
            total=pl.col.price * pl.col.quantity,
            region=pl.col.country.str.to_lowercase(),
            hour=pl.col.ts.dt.hour().cast(pl.Int64),
        ),
    ),
    "join": join("`join` on text", "orders customers", "customer"),
    "group_by": Work(
        "`group_by` on text, with a distinct count",
        "orders",
        [{"type": "group_by", "key": "customer", "columns": _TOTALS}],
        f"SELECT customer, {_selected(_TOTALS)} FROM {{0}} GROUP BY customer",
        lambda pl, rows: rows.group_by("customer").agg(
            orders=pl.len().cast(pl.Int64),
            products=pl.col.product.n_unique().cast(pl.Int64),
            most=pl.col.price.max(),
        ),
    ),
    "sort": sort("`sort` on text", "orders", "customer", "ts", last="{position}"),
    "deduplicate": Work(
        "`deduplicate` on two columns",
        "orders",
        [{"type": "deduplicate", "key": ["customer", "product"]}],
        "SELECT DISTINCT ON (customer, product) * FROM {0} ORDER BY {position}",
        lambda pl, rows: rows.unique(["customer", "product"], keep="first"),
    ),
    "explode": Work(
        "`explode` of a list of structs",
        "baskets",
        [{"type": "explode", "columns": "items"}],
        "SELECT * REPLACE (unnest(items) AS items) FROM {0}",
        lambda pl, rows: rows.explode("items"),
    ),
    "partition_by": Work(
        "`partition_by` 60 days",
        "orders",
        [{"type": "derive", "columns": {"day": "CAST(ts AS DATE)"}}],
        "SELECT *, CAST(ts AS DATE) AS day FROM {0}",
        lambda pl, rows: rows.with_columns(day=pl.col.ts.dt.date()),
        write=(("partition_by", "day"),),
    ),
    "nested": conversion("Nested JSONL to Parquet", "baskets_jsonl"),
    "to_nested": conversion("Nested Parquet to JSONL", "baskets", "jsonl"),
    "int_filter": Work(
        "`filter` for 1% of 100 million sorted numbers",
        "many_numbers",
        [{"type": "filter", "where": "id < 1000000 AND item > 10"}],
        "FROM {0} WHERE id < 1000000 AND item > 10",
        lambda pl, rows: rows.filter(pl.col.id < 1_000_000, pl.col.item > 10),
    ),
    "int_join": join("`join` on numbers, both sides large", "distinct_numbers users", "user"),
    "int_sort": sort("`sort` on numbers", "numbers", "user", "ts", last="id"),
    "int_group_by": Work(
        "`group_by` on 100 million numbers",
        "many_numbers",
        [{"type": "group_by", "key": "user", "columns": {"n": "count(*)", "mean": "avg(item)"}}],
        "SELECT user, count(*) n, avg(item) mean FROM {0} GROUP BY user",
        lambda pl, rows: rows.group_by("user").agg(
            n=pl.len().cast(pl.Int64), mean=pl.col.item.mean()
        ),
    ),
}
