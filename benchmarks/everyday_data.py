"""The inputs of each `Work`: orders with text keys, narrow numbers, nested baskets, text and media.

Each takes a number of orders, and has a size in proportion to it.
"""

import io

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq

from benchmarks.data import kept
from benchmarks.text_data import corpus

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
def numbers(path, rows, per_user=100):
    query = f"""SELECT i AS id, draw(i, 1, {rows // per_user}) AS user, skewed(i, 2, 50000) AS item,
        1700000000 + draw(i, 3, 5000000) AS ts FROM range({rows}) t(i)"""
    _write(path, query)


def distinct_numbers(rows):
    return numbers(rows, 1)


def many_numbers(rows):
    return numbers(5 * rows)


@kept(".parquet")
def users(path, rows):
    _write(path, f"SELECT i * 7919 % {rows} AS user, draw(i, 1, 90) AS age FROM range({rows}) t(i)")


@kept(".parquet")
def baskets(path, rows):
    """Four items each, on average."""
    rows //= 4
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


@kept(".arrow")
def orders_arrow(path, rows):
    pyarrow.feather.write_feather(pq.read_table(orders(rows)), path, "uncompressed")


@kept(".delta")
def orders_delta(path, rows):
    import deltalake

    deltalake.write_deltalake(path, pq.read_table(orders(rows)))


@kept(".parquet")
def pages(path, rows):
    """Of about 2 kB. One in ten ends in an address."""
    query = f"""SELECT 'page' || i AS id,
        'https://site' || skewed(i, 1, 5000) || '.example/' || i AS url,
        text || CASE draw(i, 2, 20) WHEN 0 THEN ' Write to u' || i || '@mail.org today.'
            WHEN 1 THEN ' It is at 93.184.7.' || 1 + i % 250 || ' now.' ELSE '' END AS text
        FROM (SELECT text, row_number() OVER () i FROM '{corpus(500)}/web/*.jsonl'
            LIMIT {rows // 200})"""
    _write(path, query, "FORMAT parquet, ROW_GROUP_SIZE 10000")


def few_pages(rows):
    return pages(rows // 10)


@kept(".parquet")
def hosts(path, rows):
    _write(path, "SELECT 'site' || i * 10 || '.example' AS host FROM range(100000) t(i)")


@kept(".parquet")
def questions(path, rows):
    _write(path, f"FROM '{corpus(500)}/evals/0.jsonl'")


@kept(".txt")
def lines(path, rows):
    query = f"SELECT concat_ws(' ', order_id, customer, note) FROM '{orders(rows)}'"
    _write(path, query, "FORMAT csv, HEADER false, QUOTE ''")


@kept(".webdataset")
def pages_tar(path, rows):
    import webdataset

    with webdataset.TarWriter(str(path)) as writer:
        for row in pq.read_table(pages(rows)).to_pylist():
            writer.write({"__key__": row["id"], "txt": row["text"]})


@kept(".array_record")
def pages_array_record(path, rows):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), "group_size:1,zstd:3")
    for text in pq.read_table(pages(rows))["text"].to_pylist():
        writer.write(text.encode())
    writer.close()


@kept(".parquet")
def token_rows(path, rows):
    token = "skewed(i * 1000 + n, 2, 50000)::INT"
    ids = f"list_transform(range(1 + skewed(i, 1, 1000)), lambda n: {token})"
    query = f"SELECT {ids} AS input_ids FROM range({rows // 50}) t(i)"
    _write(path, query, "FORMAT parquet, ROW_GROUP_SIZE 10000")


def _write_contents(path, contents):
    pq.write_table(pa.table({"content": list(contents)}), path, 100, use_dictionary=False)


@kept(".parquet")
def photos(path, rows):
    """JPEGs of 640 by 480."""
    from PIL import Image

    def photo(seed):
        picture = Image.fromarray(
            np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8)
        )
        picture.resize((640, 480)).save(out := io.BytesIO(), "jpeg", quality=85)
        return out.getvalue()

    _write_contents(path, map(photo, range(rows // 5000)))


@kept(".files")
def photo_files(path, rows):
    path.mkdir()
    for number, content in enumerate(pq.read_table(photos(rows))["content"].to_pylist() * 3):
        (path / f"{number}.jpg").write_bytes(content)


@kept(".parquet")
def clips(path, rows):
    """FLACs of 5 seconds at 44.1 kHz."""
    import soundfile

    def clip(seed):
        noise = np.random.default_rng(seed).normal(0, 0.002, 5 * 44_100)
        samples = 0.3 * np.sin(np.arange(len(noise)) * (0.02 + seed % 50 / 1000)) + noise
        soundfile.write(out := io.BytesIO(), samples, 44_100, format="flac")
        return out.getvalue()

    _write_contents(path, map(clip, range(rows // 20_000)))
