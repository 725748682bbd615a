"""Seeded inputs for the benchmark. Each is made once and kept."""

import functools
import itertools
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

FOLDER = Path(__file__).resolve().parents[1] / "build/bench"
COUNTS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]
_BLOCK_ROWS = 100_000
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_UNQUOTED = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")


def kept(suffix):
    """Turns `write(path, *arguments)` into `path_of(*arguments)`."""

    def decorate(write):
        @functools.wraps(write)
        def path_of(*arguments):
            path = FOLDER / ("-".join([write.__name__, *map(str, arguments)]) + suffix)
            done = FOLDER / f".{path.name}.done"
            if not done.exists():
                FOLDER.mkdir(parents=True, exist_ok=True)
                shutil.rmtree(path, ignore_errors=True)
                write(path, *arguments)
                done.touch()
            return path

        return path_of

    return decorate


def copies(file, count):
    """A folder with the file under so many names, which takes no room."""
    folder = FOLDER / f"{file.stem}-times-{count}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}{file.suffix}").hardlink_to(file)
    return folder


def _hex_ids(numbers, null=None):
    # An odd multiplier keeps different numbers different.
    scrambled = numbers.astype(np.uint32) * np.uint32(0x9E3779B1)
    digits = _HEX[(scrambled[:, None] >> np.arange(28, -4, -4, dtype=np.uint32)) & 15]
    return pa.array(digits.view("S8").ravel(), mask=null).cast(pa.string())


def click_batches(rows):
    """A label, 13 counts (20% empty) and 26 ids (10% empty).

    As in real logs, an id column has from 10 to 10 million values, and a few make most rows.
    """
    for start in range(0, rows, _BLOCK_ROWS):
        draw, size = np.random.default_rng(start), min(_BLOCK_ROWS, rows - start)
        columns = {"label": draw.integers(0, 2, size)}
        for name in COUNTS:
            columns[name] = pa.array(draw.integers(0, 200, size), mask=draw.random(size) < 0.2)
        for number, (name, distinct) in enumerate(
            zip(CATEGORIES, np.logspace(1, 7, 26), strict=True)
        ):
            ranks = distinct ** draw.random(size)
            columns[name] = _hex_ids(ranks + number * 20_000_000, draw.random(size) < 0.1)
        yield pa.record_batch(columns)


def _write(writer_class, path, batches, **options):
    first = next(batches)
    with writer_class(path, first.schema, **options) as writer:
        for batch in itertools.chain([first], batches):
            writer.write(batch)


_write_csv = functools.partial(_write, pyarrow.csv.CSVWriter, write_options=_UNQUOTED)
_write_parquet = functools.partial(_write, pq.ParquetWriter)


@kept(".csv")
def clicks(path, rows):
    _write_csv(path, click_batches(rows))


@kept(".jsonl")
def clicks_jsonl(path, rows):
    import polars as pl

    with path.open("wb") as file:
        for batch in click_batches(rows):
            pl.from_arrow(batch).write_ndjson(file)


@kept("")
def clicks_in_halves(path, rows):
    """Two files, because Beam would give one file of this size to one worker."""
    path.mkdir()
    table = pa.Table.from_batches(click_batches(rows))
    for number, half in enumerate([table[: rows // 2], table[rows // 2 :]]):
        _write_csv(path / f"{number}.csv", iter(half.to_batches()))


@kept(".parquet")
def clicks_parquet(path, rows):
    _write_parquet(path, click_batches(rows))


@kept("")
def clicks_delta(path, rows):
    import deltalake

    path.mkdir()
    (path / "data.parquet").hardlink_to(clicks_parquet(rows))
    deltalake.convert_to_deltalake(path)


@kept("")
def clicks_iceberg(path, rows):
    from pyiceberg.catalog.sql import SqlCatalog

    path.mkdir()
    catalog = SqlCatalog("bench", uri=f"sqlite:///{path}/catalog.db", warehouse=f"file://{path}")
    catalog.create_namespace("logs")
    table = catalog.create_table("logs.clicks", pq.read_schema(clicks_parquet(rows)))
    table.add_files([str(clicks_parquet(rows))])


@kept(".bin")
def clicks_fixed(path, rows):
    """The click log as records of 14 int32 and 26 ids of 8 characters."""
    layout = [(name, "<i4") for name in ["label", *COUNTS]] + [(name, "S8") for name in CATEGORIES]
    with path.open("wb") as file:
        for batch in click_batches(rows):
            records = np.empty(batch.num_rows, layout)
            for name, kind in layout:
                column = batch[name].fill_null("00000000" if kind == "S8" else 0)
                records[name] = np.frombuffer(
                    column.buffers()[-1], "S8" if kind == "S8" else "<i8", len(column)
                )
            records.tofile(file)


@kept("")
def tiny_files(path, count):
    path.mkdir()
    for number in range(count):
        rows = "".join(f"{5 * number + row},{row / 4},user{number}\n" for row in range(5))
        (path / f"{number:05}.csv").write_text("id,score,user\n" + rows)


@kept(".csv")
def distinct_ids(path, rows):
    starts = range(0, rows, _BLOCK_ROWS)
    _write_csv(
        path, (pa.record_batch({"id": _hex_ids(np.arange(s, s + _BLOCK_ROWS))}) for s in starts)
    )


@kept(".parquet")
def repeated_text(path, rows):
    text = pa.array(["all work and no play " * 200] * 10_000)
    ids = (np.arange(start, start + len(text)) for start in range(0, rows, len(text)))
    batches = (pa.record_batch({"id": own, "text": text}) for own in ids)
    _write_parquet(path, batches, compression="zstd")


@kept(".parquet")
def events(path, rows, hot, rows_per_user=100):
    """Four integers: a user, one of 50,000 items, a second in 30 days and
    a number that no other row has. User 0 has the `hot` share of the rows."""

    def batch(start):
        draw, size = np.random.default_rng(start), min(_BLOCK_ROWS, rows - start)
        users = draw.integers(0, rows // rows_per_user, size) * (draw.random(size) >= hot)
        items, times = draw.integers(0, 50_000, size), draw.integers(0, 30 * 86_400, size)
        numbers = np.arange(start, start + size)
        return pa.record_batch({"user": users, "item": items, "ts": times, "id": numbers})

    _write_parquet(path, map(batch, range(0, rows, _BLOCK_ROWS)))


def _visits(start, rows, hot):
    draw, size = np.random.default_rng([2, start]), min(_BLOCK_ROWS, rows - start)
    visit = np.cumsum(draw.random(size) < 1 / 8)
    users = 1 + (draw.random(size + 1) ** 3 * (rows // 50)).astype(np.int64)
    users *= draw.random(size + 1) >= hot
    elapsed = np.cumsum(draw.exponential(240, size).astype(np.int64))
    times = draw.integers(0, 365 * 86_400, size + 1)[visit] + elapsed
    times -= elapsed[np.searchsorted(visit, visit)]
    items = (draw.random(size) ** 4 * (rows // 40)).astype(np.int64)
    order = draw.permutation(size)
    columns = {"user": users[visit][order], "item": items[order], "ts": times[order]}
    return pa.record_batch(columns | {"id": np.arange(start, start + size)})


@kept(".parquet")
def visits(path, rows, hot):
    """As `events`, but in bursts of about eight, and with many rare users and items."""
    _write_parquet(path, (_visits(start, rows, hot) for start in range(0, rows, _BLOCK_ROWS)))


@kept(".csv")
def visit_log(path, rows, hot):
    """The same, as the job `next_item` reads them."""
    schema = pa.schema({"user_id": pa.string(), "item_id": pa.string(), "ts": pa.timestamp("s")})
    with pyarrow.csv.CSVWriter(path, schema, write_options=_UNQUOTED) as writer:
        for start in range(0, rows, _BLOCK_ROWS):
            users, items, times, _ = _visits(start, rows, hot).columns
            names = (
                pc.binary_join_element_wise(letter, numbers.cast(pa.string()), "")
                for letter, numbers in (("u", users), ("i", items))
            )
            times = pc.add(times, 1_767_225_600).cast(pa.timestamp("s"))
            writer.write(pa.record_batch([*names, times], schema=schema))


@kept(".parquet")
def facts(path, key, rows):
    """Two integers about each of so many keys, which come in no order."""

    def batch(start):
        draw, size = np.random.default_rng([1, start]), min(_BLOCK_ROWS, rows - start)
        keys = np.arange(start, start + size) * 7919 % rows
        return pa.record_batch(
            {key: keys, "a": draw.integers(0, 100, size), "b": draw.integers(0, 10**6, size)}
        )

    _write_parquet(path, map(batch, range(0, rows, _BLOCK_ROWS)))


@kept(".parquet")
def profiles(path, rows, hot):
    """For the users of `events`: a tenth as many changes, of which no user has two in a second."""
    count = rows // 10

    def batch(start):
        draw, numbers = np.random.default_rng([2, start]), np.arange(start, start + _BLOCK_ROWS)
        users = draw.integers(0, rows // 100, _BLOCK_ROWS) * (draw.random(_BLOCK_ROWS) >= hot)
        since = numbers * 7919 % count * max(1, 30 * 86_400 // count)
        return pa.record_batch({"user": users, "since": since, "level": numbers % 100})

    _write_parquet(path, map(batch, range(0, count, _BLOCK_ROWS)))


def token_batches(rows):
    for start in range(0, rows, 2000):
        draw = np.random.default_rng(start)
        real = np.arange(128) < draw.integers(20, 129, (2000, 1))
        second = np.arange(128) >= real.sum(axis=1, keepdims=True) // 2
        lists = {
            "input_ids": draw.integers(1000, 30_000, real.shape) * real,
            "input_mask": real * 1,
            "segment_ids": (real & second) * 1,
        }
        yield pa.record_batch(
            {n: pa.FixedSizeListArray.from_arrays(v.ravel(), 128) for n, v in lists.items()}
        )


def image_batches(rows):
    draw = np.random.default_rng(0)
    for _ in range(0, rows, 40):
        images = pa.array([draw.bytes(100_000) for _ in range(40)])
        yield pa.record_batch({"image": images, "label": draw.integers(0, 1000, 40)})


@kept(".arrow")
def in_arrow(path, kind, rows):
    """Tokens or images, to be loaded before the clock starts."""
    _write(pa.ipc.new_file, path, {"tokens": token_batches, "images": image_batches}[kind](rows))


@kept(".parquet")
def images_parquet(path, rows):
    _write_parquet(path, image_batches(rows), compression="none", use_dictionary=False)


@kept(".csv")
def sentence_pairs(path, rows, accented):
    """Two sentences of 12 to 32 words, drawn by Zipf's law from BERT's own words.

    In the `accented` share of the pairs, the first ends in a word that is not ASCII.
    """
    import tokenizers

    ids = (
        tokenizers.Tokenizer.from_pretrained("google-bert/bert-base-uncased").compile().get_vocab()
    )
    words = pa.array([w for w in sorted(ids, key=ids.get) if w.isascii() and w.isalpha()])
    draw = np.random.default_rng(0)

    def sentences():
        offsets = np.concatenate([[0], np.cumsum(draw.integers(12, 33, _BLOCK_ROWS))])
        chosen = words.take((len(words) ** draw.random(offsets[-1])).astype(int))
        return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), chosen), " ")

    def pairs():
        endings = pc.if_else(draw.random(_BLOCK_ROWS) < accented, " café", "")
        first = pc.binary_join_element_wise(sentences(), endings, "")
        return pa.record_batch({"a": first, "b": sentences()})

    _write_csv(path, (pairs() for _ in range(0, rows, _BLOCK_ROWS)))


def _write_lines(file, *columns):
    texts = [pa.array(column).cast(pa.string()) for column in columns]
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*texts, "::"), "", "\n")
    file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


@kept("")
def movielens(path, ratings):
    """MovieLens 1M's three files, with its 165 ratings for each user, and 50,000 movies."""
    path.mkdir()
    draw = np.random.default_rng(0)
    movies, users = np.arange(1, 50_001), np.arange(1, ratings // 165 + 2)
    with open(path / "movies.dat", "wb") as file:
        genres = draw.choice(["Drama", "Comedy|Romance", "Action|Sci-Fi|Thriller"], len(movies))
        _write_lines(file, movies, _hex_ids(movies), genres)
    with open(path / "users.dat", "wb") as file:
        facts = (draw.integers(1, most, len(users)) for most in (57, 21, 100_000))
        _write_lines(file, users, draw.choice(["F", "M"], len(users)), *facts)
    with open(path / "ratings.dat", "wb") as file:
        for start in range(0, ratings, _BLOCK_ROWS):
            size = min(_BLOCK_ROWS, ratings - start)
            raters = np.arange(start, start + size) // 165 + 1
            rated = (len(movies) ** draw.random(size)).astype(np.int64)
            times = draw.integers(956_703_932, 1_046_454_590, size)
            _write_lines(file, raters, rated, draw.integers(1, 6, size), times)
