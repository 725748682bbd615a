"""Each `Work` beside its peers. All are whole processes. `WORKS` chooses among them by name."""

import math
import os
import shutil
import statistics
import sys
from pathlib import Path

import duckdb

import recordmill
from benchmarks import everyday_data, everyday_works, library_works, step_works
from benchmarks.data import FOLDER
from benchmarks.measure import OUT, Job, in_turns, job_of
from benchmarks.results import Result, costs, versus, within_memory

ROWS, FEW_ROWS = 20_000_000, 100_000
_THEIRS = FOLDER / "theirs"
_MODULES = everyday_works, step_works, library_works
_READ_BY_DUCKDB = {"parquet": "read_parquet", "csv": "read_csv", "jsonl": "read_ndjson"}


def chosen(*modules):
    names = os.environ.get("WORKS", "").split()
    return [(own, name) for own in modules for name in own.WORKS if not names or name in names]


def inputs_of(work, rows):
    return [getattr(everyday_data, name)(rows) for name in work.inputs.split()]


def from_config(work, inputs):
    names = [f"input{number}" for number in range(len(inputs))]
    readers = [work.reader(path) | {"name": name} for name, path in zip(names, inputs, strict=True)]
    first, *rest = *work.steps, work.writer(OUT)
    first = first | {"input": [name for name in names if name not in first.values()]}
    if "weights" in first:
        first["weights"] = dict(zip(names, first["weights"], strict=True))
    return job_of(*readers, first, *rest)


def _by(tool, module, name, folder, inputs):
    words = tool, module.__name__, name, folder, *inputs
    return Job([sys.executable, "-m", "benchmarks.work", *words], folder)


def _rows_in(connection, folder, work):
    if work.to not in _READ_BY_DUCKDB:
        shutil.rmtree(copy := FOLDER / "read-back", ignore_errors=True)
        writer = {"type": "write_parquet", "path": str(copy)}
        recordmill.run({"steps": [work.output_reader(folder), writer]})
        return _rows_in(connection, copy, work._replace(to="parquet"))
    files = sorted(Path(folder).rglob(f"*.{work.to}"))
    files = [str(own) for own in files if not own.parent.name.startswith("_")]
    return connection.sql(f"FROM {_READ_BY_DUCKDB[work.to]}({files})")


def contents(folder, work):
    """The count and a hash of the rows, with their places if they are ordered."""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        rows = _rows_in(connection, folder, work)
        if work.alike:
            return rows.query("t", f"SELECT {work.alike} FROM t").fetchone()
        # A mean's last digit follows the order of its sum.
        columns = [f'"{name}"' for name in sorted(rows.columns)]
        row = ", ".join(columns).replace('"mean"', "round(mean, 6)")
        row += ", row_number() OVER ()" * work.is_ordered
        query = f"SELECT count(*), sum(h) FROM (SELECT hash({row}) h FROM t)"
        return *rows.query("t", query).fetchone(), *columns


def _require_same_rows(work, folders, rows):
    # Chance weighs more among few rows.
    tolerance = 0.01 if rows == ROWS else 0.1
    wanted = contents(OUT, work)
    assert wanted[0], f"{work.what}: no rows"
    for folder in folders:
        found = contents(folder, work)
        pairs = zip(found, wanted, strict=True)
        is_near = work.alike and all(math.isclose(*pair, rel_tol=tolerance) for pair in pairs)
        assert found == wanted or is_near, f"{work.what}: {folder} has {found}, not {wanted}"


def _warm(inputs):
    """Otherwise the first to run would pay for the disk."""
    for path in (own for one in inputs for own in (one, *one.rglob("*")) if own.is_file()):
        with open(path, "rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere, 1 << 20)


def compared(module, name, rows):
    """Few rows go through the Python API, and many through a config."""
    work = module.WORKS[name]
    inputs, peers = inputs_of(work, rows), work.peers()
    folders = [_THEIRS / str(number) for number in range(len(peers))]
    ours = (
        from_config(work, inputs) if rows == ROWS else _by("recordmill", module, name, OUT, inputs)
    )
    jobs = (_by(peer, module, name, own, inputs) for peer, own in zip(peers, folders, strict=True))
    _warm(inputs)
    own, *others = in_turns(ours, *jobs)
    _require_same_rows(work, folders, rows)
    (best, peer), *slower = sorted(zip((cost.cpu for cost in others), peers, strict=True))
    names = "; ".join([peer, *(f"{other} {cpu:.3g}" for cpu, other in slower)])
    return within_memory(versus(work.what, own.cpu, best, names, unit="CPU s"), own)


def _table(rows, *modules):
    ratios = []
    for module, name in chosen(*modules):
        yield (result := compared(module, name, rows))
        ratios.append(result.ratio)
    if ratios:
        yield Result("Their geometric mean", "", statistics.geometric_mean(ratios))


def everyday():
    return _table(ROWS, everyday_works)


def other_steps():
    return _table(ROWS, step_works)


def beside_libraries():
    return _table(ROWS, library_works)


def few_rows():
    """So few that start-up is most of it."""
    return _table(FEW_ROWS, *_MODULES)


def ten_times():
    for module, name in chosen(*_MODULES):
        work = module.WORKS[name]
        jobs = (from_config(work, inputs_of(work, rows)) for rows in (ROWS // 10, ROWS))
        small, large = in_turns(*jobs, repeats=1)
        what = f"{work.what}, ten times the rows"
        yield within_memory(costs(what, large.wall, small.wall, "s"), large)


CASES = [everyday, other_steps, beside_libraries, few_rows, ten_times]
