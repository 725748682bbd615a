"""The other steps on tables."""

from benchmarks.work import Work, duckdb_on

_COUNTED = "count(*), avg(item), avg(user)"
_TENTHS = [n / 10 for n in range(1, 10)]
_CORE = """DELETE FROM t
    WHERE customer IN (SELECT customer FROM t GROUP BY customer HAVING count(*) < 5)
    OR product IN (SELECT product FROM t GROUP BY product HAVING count(*) < 2)"""


def _split(folder, source):
    query = f"SELECT *, if(hash(user) % 5 = 0, 'eval', 'train') AS part FROM '{source}'"
    duckdb_on(folder).execute(f"COPY ({query}) TO '{folder}' (FORMAT parquet, PARTITION_BY part)")


def _k_core(folder, source):
    connection = duckdb_on(folder)
    connection.execute(f"CREATE TABLE t AS FROM '{source}'")
    while connection.execute(_CORE).fetchone()[0]:
        pass
    connection.execute(f"COPY t TO '{folder}/part-0.parquet'")


def double(batch):
    import pyarrow.compute as pc

    return {"twice": pc.multiply(batch["item"], 2)}


def _mapped(pl, rows):
    def twice(items):
        return pl.Series(double({"item": items.to_arrow()})["twice"])

    return rows.with_columns(twice=pl.col.item.map_batches(twice, pl.Int64, is_elementwise=True))


def _vocabulary(pl, rows):
    counts = rows.group_by("product").len().sort("len", "product", descending=[True, False])
    ids = counts.select("product", id=pl.int_range(1, pl.len() + 1))
    return rows.join(ids, "product").with_columns(product=pl.col.id).drop("id")


def _negatives(pl, rows):
    """They may repeat, or be the row's own, which ours never do."""
    items = pl.col.item.unique()
    draws = [items.gather((pl.col.id * 4 + n).hash() % items.len()) for n in range(4)]
    return rows.with_columns(negatives=pl.concat_list(draws))


def _resampled(pl, rows):
    sums = rows.group_by("product", pl.col.ts.dt.truncate("1d")).agg(sold=pl.col.quantity.sum())
    days = sums.group_by("product").agg(first=pl.col.ts.min(), last=pl.col.ts.max())
    days = days.select("product", ts=pl.datetime_ranges("first", "last", "1d")).explode("ts")
    return days.join(sums, ["product", "ts"], "left")


def _target_encoded(pl, rows):
    rows = rows.with_columns(fold=pl.col.order_id.hash() % 5)
    own = rows.group_by("product", "fold").agg(s=pl.col.price.sum(), n=pl.len())
    total, count = pl.col.s.sum().over("product"), pl.col.n.sum().over("product")
    mean = (total - pl.col.s + 10 * pl.col.s.sum() / pl.col.n.sum()) / (count - pl.col.n + 10)
    means = own.select("product", "fold", code=mean.cast(pl.Float32))
    return rows.join(means, ["product", "fold"]).with_columns(product="code").drop("code", "fold")


WORKS = {
    "select": Work(
        "`select`, `cast` and `fill_null`",
        "orders",
        [
            {"type": "select", "columns": ["customer", "quantity", "note"]},
            {"type": "cast", "columns": {"quantity": "int32"}},
            {"type": "fill_null", "columns": {"note": "none"}},
        ],
        "SELECT customer, quantity::INT AS quantity, coalesce(note, 'none') AS note FROM {0}",
        lambda pl, rows: rows.select(
            "customer", pl.col.quantity.cast(pl.Int32), pl.col.note.fill_null("none")
        ),
    ),
    "flatten": Work(
        "`flatten`",
        "baskets",
        [{"type": "flatten", "columns": "address"}],
        'SELECT * EXCLUDE address, address.city "address.city", address.floor "address.floor" '
        "FROM {0}",
        lambda pl, rows: rows.unnest("address", separator="."),
    ),
    "limit": Work(
        "`limit` to a million",
        "orders",
        [{"type": "limit", "rows": 1_000_000}],
        "FROM {0} LIMIT 1000000",
        lambda pl, rows: rows.head(1_000_000),
    ),
    "row_number": Work(
        "`row_number`",
        "numbers",
        [{"type": "row_number"}],
        "SELECT *, {position} AS row FROM {0}",
        lambda pl, rows: rows.with_row_index("row").cast({"row": pl.Int64}),
    ),
    "auto_shard": Work(
        "`auto_shard`, one row in four",
        "numbers",
        [{"type": "auto_shard", "num_workers": 4, "index": 0, "policy": "data"}],
        "FROM {0} WHERE {position} % 4 = 0",
        lambda pl, rows: rows.gather_every(4),
    ),
    "concat": Work(
        "`concat`",
        "numbers distinct_numbers",
        [{"type": "concat"}],
        "FROM {0} UNION ALL FROM {1}",
        lambda pl, *all: pl.concat(all),
    ),
    "zip": Work(
        "`zip`",
        "orders users",
        [{"type": "zip"}],
        "FROM {0} POSITIONAL JOIN {1}",
        lambda pl, *all: pl.concat(all, how="horizontal"),
    ),
    "check": Work(
        "`check` of a range and of unique ids",
        "numbers",
        [{"type": "check", "unique": "id", "columns": {"item": {"min": 0}}}],
        "SELECT if(count(DISTINCT id) = count(*) AND min(item) >= 0, 1, error('no')) FROM {0}; "
        "FROM {0}",
    ),
    "top": Work(
        "`top` 10 of each key",
        "numbers",
        [{"type": "top", "by": "ts", "count": 10, "key": "user"}],
        "FROM {0} QUALIFY row_number() OVER (PARTITION BY user ORDER BY ts DESC, id) <= 10",
        lambda pl, rows: rows.filter(pl.col.ts.rank("ordinal", descending=True).over("user") <= 10),
    ),
    "sample": Work(
        "`sample` of a tenth",
        "orders",
        [{"type": "sample", "fraction": 0.1}],
        "FROM {0} USING SAMPLE 10% (bernoulli, 1)",
        lambda pl, rows: rows.filter(pl.col.order_id.hash() % 10 == 0),
        alike="count(*), avg(price)",
    ),
    "split": Work(
        "`split` by key",
        "numbers",
        [{"type": "split", "fractions": {"train": 0.8, "eval": 0.2}, "key": "user"}],
        script=("DuckDB, partitioned", _split),
        alike=_COUNTED,
    ),
    "mix": Work(
        "`mix`, shuffled",
        "numbers distinct_numbers",
        [{"type": "mix", "weights": [3, 1]}],
        "FROM (FROM {0} UNION ALL FROM {1} WHERE hash(id) % 3 = 0) ORDER BY random()",
        lambda pl, one, other: (
            pl.concat([one, other.filter(pl.col.id.hash() % 3 == 0)])
            .collect()
            .sample(fraction=1, shuffle=True)
            .lazy()
        ),
        alike=_COUNTED,
    ),
    "hash": Work(
        "`hash`",
        "orders",
        [{"type": "hash", "columns": ["customer", "product"], "buckets": 1000}],
        "SELECT * REPLACE ((hash(customer) % 1000)::BIGINT AS customer, "
        "(hash(product) % 1000)::BIGINT AS product) FROM {0}",
        lambda pl, rows: rows.with_columns(
            (pl.col("customer", "product").hash() % 1000).cast(pl.Int64)
        ),
        alike="count(*), count(DISTINCT customer), max(customer)",
    ),
    "scale": Work(
        "`impute` and `scale`",
        "numbers",
        [{"type": "impute", "columns": "item"}, {"type": "scale", "columns": ["item", "ts"]}],
        "SELECT id, user, ((coalesce(item, a) - a) / b)::FLOAT AS item, "
        "((ts - c) / d)::FLOAT AS ts FROM {0}, "
        "(SELECT avg(item) a, stddev_pop(item) b, avg(ts) c, stddev_pop(ts) d FROM {0})",
        lambda pl, rows: rows.with_columns(pl.col.item.fill_null(pl.col.item.mean())).with_columns(
            (((own := pl.col("item", "ts")) - own.mean()) / own.std(0)).cast(pl.Float32)
        ),
        alike="count(*), avg(abs(item)), avg(abs(ts))",
    ),
    "bucketize": Work(
        "`bucketize`",
        "numbers",
        [{"type": "bucketize", "columns": "ts", "num_buckets": 10}],
        "SELECT id, user, item, "
        + " + ".join(f"(ts >= e[{n}])::BIGINT" for n in range(1, 10))
        + f" AS ts FROM {{0}}, (SELECT quantile_disc(ts, {_TENTHS}) e FROM {{0}})",
        lambda pl, rows: rows.with_columns(
            pl.col.ts.qcut(10, labels=list("0123456789")).cast(pl.String).cast(pl.Int64)
        ),
        alike="count(*), avg(ts), max(ts)",
    ),
    "vocabulary": Work(
        "`vocabulary`",
        "orders",
        [{"type": "vocabulary", "columns": "product"}],
        "SELECT * EXCLUDE id REPLACE (id AS product) FROM {0} JOIN (SELECT product, row_number() "
        "OVER (ORDER BY count(*) DESC, product) id FROM {0} GROUP BY product) USING (product)",
        _vocabulary,
    ),
    "target_encode": Work(
        "`target_encode`",
        "orders",
        [{"type": "target_encode", "columns": "product", "target": "price"}],
        polars=_target_encoded,
        alike="count(*), avg(product)",
    ),
    "negatives": Work(
        "`negatives`, 4 a row",
        "numbers",
        [{"type": "negatives", "column": "item", "count": 4}],
        polars=_negatives,
        alike="count(*), avg(list_avg(negatives))",
    ),
    "k_core": Work(
        "`k_core`",
        "orders",
        [{"type": "k_core", "min_rows": {"customer": 5, "product": 2}}],
        script=("DuckDB in a loop", _k_core),
    ),
    "resample": Work(
        "`resample`",
        "orders",
        [
            {"type": "resample", "key": "product", "time": "ts", "every": "1d"}
            | {"columns": {"sold": "sum(quantity)"}}
        ],
        "WITH s AS (SELECT product, date_trunc('day', ts) ts, sum(quantity)::BIGINT sold FROM {0} "
        "GROUP BY 1, 2) FROM (SELECT product, unnest(generate_series(min(ts), max(ts), "
        "INTERVAL 1 DAY)) ts FROM s GROUP BY product) LEFT JOIN s USING (product, ts)",
        _resampled,
    ),
    "python": Work(
        "`python`, a function of batches",
        "numbers",
        [{"type": "python", "function": f"{__name__}:double", "adds": {"twice": "int64"}}],
        polars=_mapped,
    ),
}
