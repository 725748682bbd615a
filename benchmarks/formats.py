"""Each reader beside its own library, and its memory at ten times the rows."""

from benchmarks import format_data
from benchmarks.measure import OUT, in_turns, inside, recordmill, steps
from benchmarks.results import Result, costs, versus

ROWS, SLOW_ROWS, SHEET_ROWS = 1_000_000, 200_000, 20_000


def _speed(what, rows, place, peers):
    jobs = (inside("readers.py", reader, rows, *place) for reader in ["ours", *peers])
    ours, *others = (cost.cpu * 1e6 / rows for cost in in_turns(*jobs))
    for peer, theirs in zip(peers.values(), others, strict=True):
        yield versus(what, ours, theirs, peer)


def _memory(what, small, large):
    small, large = in_turns(small, large, repeats=1)
    return costs(f"{what}, ten times the rows", large.megabytes, small.megabytes, "MB")


def _files(what, path_of, peers, rows=ROWS):
    yield from _speed(what, rows, [path_of(rows)], peers)
    yield _memory(what, *(recordmill("convert", path_of(n), OUT) for n in (rows, 10 * rows)))


def arrow():
    yield from _files("Arrow", format_data.clicks_arrow, {"arrow": "pyarrow, which checks nothing"})


def orc():
    yield from _files("ORC", format_data.clicks_orc, {"orc": "pyarrow"})


def avro():
    peers = {"avro": "fastavro, to dicts", "avro_to_arrow": "and on to Arrow"}
    yield from _files("Avro", format_data.clicks_avro, peers, SLOW_ROWS)


def json():
    peers = {"python_json": "`json.load`", "duckdb_json": "DuckDB"}
    yield from _files("A JSON array", format_data.clicks_json, peers)


def xz():
    yield from _files("CSV in xz", format_data.clicks_xz, {"xz": "`lzma` and pyarrow"}, SLOW_ROWS)


def excel():
    sheet = format_data.clicks_excel(SHEET_ROWS)
    yield from _speed("Excel", SHEET_ROWS, [sheet], {"excel": "calamine, to lists"})


def frames():
    paths = [format_data.clicks_arrow(rows) for rows in (ROWS, 10 * ROWS)]
    small, large = (inside("library.py", "frame", path, OUT) for path in paths)
    yield _memory("A stream as a frame", small, large)
    ours, file = (
        cost.cpu * 1e6 / ROWS for cost in in_turns(small, recordmill("convert", paths[0], OUT))
    )
    yield versus("A stream as a frame, to TFRecord", ours, file, "ours from its Arrow file")


def databases():
    from adbc_driver_postgresql import dbapi

    from tests.support.postgres import postgres_server

    with postgres_server() as url:
        for rows in (ROWS, 10 * ROWS):
            format_data.fill(dbapi.connect(url), f"clicks{rows}", rows)
        for what, place_of in {
            "SQLite": lambda rows: (format_data.clicks_sqlite(rows), "clicks"),
            "PostgreSQL": lambda rows: (url, f"clicks{rows}"),
        }.items():
            yield from _speed(what, ROWS, place_of(ROWS), {"sql": "its ADBC driver"})
            places = map(place_of, (ROWS, 10 * ROWS))
            jobs = (recordmill("convert", at, OUT, "-O", f"table={table}") for at, table in places)
            yield _memory(what, *jobs)


def one_row_group():
    for megabytes, columns in [(100, 8), (1000, 8), (1000, 100)]:
        read = {"type": "read_parquet", "path": format_data.one_row_group(megabytes, columns)}
        (cost,) = in_turns(steps(read, {"type": "filter", "where": "c0 < 0.9"}, to="parquet"))
        what = f"One Parquet row group of {megabytes} MB and {columns} columns, through `filter`"
        yield Result(what, f"{cost.wall:.1f} s", megabytes=cost.megabytes)


CASES = [arrow, orc, avro, json, xz, excel, frames, databases, one_row_group]
