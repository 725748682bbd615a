"""Three shapes of tables: orders with text keys, narrow numbers, and nested baskets."""

import duckdb

from benchmarks.data import kept

_WORDS = (
    "please leave the parcel at door behind gate call before delivery gift wrap no invoice ring "
    "twice fragile neighbour takes it after six second floor left thanks urgent size may differ"
)
_COUNTRIES = "US DE GB FR IN BR JP CA ES IT MX NL AU PL SE KR TR CH BE AT"


def _write(path, query, options="FORMAT parquet"):
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute("CREATE MACRO draw(i, salt, n) AS (hash(i * 64 + salt) % n)::BIGINT")
        # A few values make most rows.
        connection.execute(
            "CREATE MACRO skewed(i, salt, n) AS draw(i, salt, 1 + draw(i, salt + 32, n))"
        )
        connection.execute(f"COPY ({query}) TO '{path}' ({options})")


def _customer(number):
    return f"'c-' || substr(md5(({number})::VARCHAR), 1, 12)"


@kept(".parquet")
def orders(path, rows):
    def word(salt):
        return f"{_WORDS.split()}[1 + draw(i, {salt}, {len(_WORDS.split())})]"

    query = f"""SELECT
        printf('ord-%010d', i * 7919 % 9999999967) AS order_id,
        {_customer(f"skewed(i, 1, {rows // 10})")} AS customer,
        'sku-' || skewed(i, 2, 50000) AS product,
        {_COUNTRIES.split()}[1 + skewed(i, 3, 20)] AS country,
        TIMESTAMP '2026-01-01' + to_seconds(draw(i, 4, 60 * 86400)) AS ts,
        (99 + skewed(i, 5, 50000)) / 100 AS price,
        1 + skewed(i, 6, 9) AS quantity,
        CASE WHEN draw(i, 7, 10) > 2 THEN concat_ws(' ', {word(8)}, {word(9)} || ',', {word(10)},
            CASE WHEN draw(i, 11, 20) = 0 THEN '"' || {word(12)} || '"' END, {word(13)}) END AS note
        FROM range({rows}) t(i)"""
    _write(path, query)


@kept(".csv")
def orders_csv(path, rows):
    _write(path, f"FROM '{orders(rows)}'", "FORMAT csv")


@kept(".csv.gz")
def orders_gzip(path, rows):
    _write(path, f"FROM '{orders(rows)}'", "FORMAT csv, COMPRESSION gzip")


@kept(".parquet")
def customers(path, rows):
    """Those of so many orders."""
    query = f"""SELECT {_customer("i")} AS customer, 'segment ' || draw(i, 1, 12) AS segment,
        18 + draw(i, 2, 60) AS age FROM range({rows // 10}) t(i)"""
    _write(path, query)


@kept(".parquet")
def numbers(path, rows, per_user):
    query = f"""SELECT i AS id, draw(i, 1, {rows // per_user}) AS user, skewed(i, 2, 50000) AS item,
        1700000000 + draw(i, 3, 5000000) AS ts FROM range({rows}) t(i)"""
    _write(path, query)


@kept(".parquet")
def users(path, rows):
    _write(path, f"SELECT i * 7919 % {rows} AS user, draw(i, 1, 90) AS age FROM range({rows}) t(i)")


@kept(".parquet")
def baskets(path, rows):
    """Four items each, on average."""
    item = """{'product': 'sku-' || skewed(i * 8 + n, 2, 50000), 'quantity': 1 + draw(i + n, 3, 5),
        'price': draw(i * 8 + n, 4, 50000) / 100}"""
    query = f"""SELECT i AS basket, {_customer(f"skewed(i, 1, {rows // 10})")} AS customer,
        {{'city': 'city ' || skewed(i, 6, 3000), 'floor': draw(i, 7, 9)}} AS address,
        list_transform(range(1 + draw(i, 5, 7)), lambda n: {item}) AS items
        FROM range({rows}) t(i)"""
    _write(path, query)


@kept(".jsonl")
def baskets_jsonl(path, rows):
    _write(path, f"FROM '{baskets(rows)}'", "FORMAT json")
