"""What the cache spares, when it must not be used, and what befalls its folder."""

import concurrent.futures
import json
import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

import recordmill as rm
from recordmill.io_connectors import storage
from tests.support.workbench import command, contents, values

LOGGED = {"type": "python", "function": "logged:step"}
STEP = """\
import os
def step(batch):
    if len(batch):
        with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as log:
            print(*sorted({id // 100 for id in batch["id"].to_pylist()}), file=log)
    return batch
"""


@pytest.fixture
def reader(job, monkeypatch):
    monkeypatch.syspath_prepend(job.folder)
    (job.folder / "logged.py").write_text(STEP)
    for number in range(4):
        add_file(job, number)
    yield {"type": "read_csv", "path": "in"}
    sys.modules.pop("logged", None)


def add_file(job, number):
    job.csv(
        f"in/{number}.csv", id=range(100 * number, 100 * number + 50), k=[n % 9 for n in range(50)]
    )


def files_seen():
    log = Path("calls")
    seen = sorted(map(int, log.read_text().split())) if log.exists() else []
    log.unlink(missing_ok=True)
    return seen


def reused(job):
    return [step["name"] for step in job.summary.steps if step.get("reused")]


def entries():
    return sorted(path for path in Path("cache").rglob("*") if path.is_file())


def test_row_wise_steps_run_on_new_and_changed_files_alone(job, reader):
    steps = reader, LOGGED, {"type": "deduplicate", "key": "k"}
    job.through(*steps, cache="cache")
    assert files_seen() == [0, 1, 2, 3] and reused(job) == []
    add_file(job, 25)
    os.utime("in/1.csv", (1, 1))
    out = job.through(*steps, cache="cache")
    assert files_seen() == [1, 25] and job.summary.steps[1]["files_reused"] == 3
    assert job.summary.rows_read == 250 and contents(out) == contents(job.through(*steps))


def test_an_edit_below_a_costly_step_and_other_names_spare_all_above(job, reader):
    job.through(reader, LOGGED, {"type": "deduplicate", "key": "k"}, cache="cache")
    files_seen()
    renamed = LOGGED | {"name": "mine"}, {"type": "deduplicate", "key": "k", "name": "once"}
    out = job.through(reader, *renamed, {"type": "filter", "where": "k > 4"}, cache="cache", seed=5)
    assert files_seen() == [] and reused(job) == ["read_csv", "mine", "once"]
    assert values(out) == [5, 6, 7, 8] and job.summary.steps[2]["reasons"] == {"duplicate": 191}


def test_bad_rows_and_fitted_files_come_back_with_a_hit(job, reader):
    Path("in/1.csv").write_text("id,k\n100,1\nmany,2\n")
    reader |= {"schema": {"id": "int64"}, "max_bad_rows": 5}
    fit = {"type": "vocabulary", "columns": "k", "fit_on": "python", "path": "fitted.json"}
    steps = reader, LOGGED, fit, {"type": "deduplicate"}
    job.through(*steps, cache="cache")
    Path("in/00.csv").write_text("id,k\nfew,2\n1,3\n")
    for _ in range(2):
        Path("fitted.json").unlink()
        out = job.through(*steps, cache="cache")
    assert "deduplicate" in reused(job) and Path("fitted.json").exists()
    assert job.summary.rows_rejected == 2 and contents(out) == contents(job.through(*steps))


def plan_says(*steps):
    Path("job.yaml").write_text(json.dumps({"steps": [*steps, {"type": "write_csv", "path": "o"}]}))
    lines = command("plan", "job.yaml", "--cache", "cache").stdout.splitlines()
    return [line.removeprefix("  cache: ") for line in lines if line.startswith("  cache: ")]


@pytest.mark.slow
def test_plan_says_why_a_step_runs_and_touches_nothing(job, reader):
    steps = [reader, LOGGED, {"type": "deduplicate", "key": "k"}]
    assert plan_says(*steps)[0] == "runs: no run on this input has used this cache"
    assert not Path("cache").exists()
    assert command("run", "job.yaml", "--cache", "cache").returncode == 0
    assert plan_says(*steps) == ["reused"] * 3
    assert plan_says(*steps[:2], steps[2] | {"key": "id"})[1:] == [
        "reused",
        "runs: its options or code have changed",
    ]
    add_file(job, 7)
    assert (
        plan_says(*steps)[1] == "runs on 1 of 5 files: the input files of 'read_csv' have changed"
    )
    Path("logged.py").write_text(f"{STEP}\n# edited")
    assert plan_says(*steps)[2] == "runs: the options or code of 'python' have changed"


@pytest.mark.parametrize(
    "doubted",
    [
        {"type": "derive", "columns": {"one": "1"}, "cache": False},
        {"type": "load_files", "path_column": "file", "root": "in", "watch": False},
    ],
)
def test_nothing_below_a_step_in_doubt_is_reused(job, reader, doubted):
    steps = (
        reader,
        {"type": "derive", "columns": {"file": "'0.csv'"}},
        doubted,
        LOGGED,
        {"type": "deduplicate"},
    )
    for _ in range(2):
        job.through(*steps, cache="cache")
        assert files_seen() == [0, 1, 2, 3]


def test_a_wrong_guess_is_remembered(job, resize):
    resize(type_sample=20, text_block=64)
    rows = rm.read_csv(job.csv(x=["1"] * 99 + ["0.5"])["path"]).deduplicate()
    rows.write_parquet("out").run(cache="cache")
    assert rows.write_parquet("other").explain(cache="cache").count("cache: reused") == 2
    assert rows.write_parquet("other").run(cache="cache").steps[1]["reused"]


def flipped(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        flipped,
        lambda path: path.write_bytes(path.read_bytes()[:-20]),
        lambda path: path.write_bytes(b""),
        lambda path: shutil.copy(max(set(entries()) - {path}, key=os.path.getsize), path),
        Path.unlink,
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_mended(job, reader, damage):
    steps = reader, LOGGED, {"type": "scale", "columns": "k"}, {"type": "deduplicate"}
    expected = contents(job.through(*steps, cache="cache"))
    for damaged in (lambda: [path for path in entries() if path.suffix], entries):
        for path in damaged():
            damage(path)
        assert contents(job.through(*steps, cache="cache")) == expected
        assert "deduplicate" not in reused(job)
        assert contents(job.through(*steps, cache="cache")) == expected
        assert "deduplicate" in reused(job)


def test_it_is_private_and_no_output_depends_on_it(job, reader):
    Path("cache").mkdir(0o755)
    out = job.through(reader, LOGGED, cache="cache")
    assert {stat.S_IMODE(p.stat().st_mode) for p in Path("cache").rglob("*")} == {0o700, 0o600}
    assert all(
        path.stat().st_nlink == 1 and not path.is_symlink() for path in out.rglob("*.parquet")
    )
    shutil.rmtree("cache")
    assert len(values(out)) == 200
    with pytest.raises(rm.ConfigError, match="lies in the output"):
        job.run(reader, {"type": "write_csv", "path": "there"}, cache="there/cache")
    job.through(reader, LOGGED, cache="in/cache")
    assert len(values(job.through(reader))) == 200


def test_another_users_cache_is_refused(job, reader, monkeypatch):
    job.through(reader, LOGGED, cache="cache")
    monkeypatch.setattr(os, "getuid", lambda: 12345)
    with pytest.raises(rm.ConfigError, match="belongs to another user"):
        job.through(reader, LOGGED, cache="cache")


def test_what_was_used_longest_ago_goes_first(job, reader):
    def run(least, **options):
        job.through(
            reader, {"type": "filter", "where": f"id >= {-least}"}, cache="cache", **options
        )
        return bool(reused(job))

    assert [run(1), run(2), run(1)] == [False, False, True]
    size = sum(map(os.path.getsize, entries()))
    assert not run(3, cache_bytes=size) and sum(map(os.path.getsize, entries())) <= size
    assert [run(1), run(3), run(2)] == [True, True, False]


def test_a_full_cache_fails_no_run(job, reader, monkeypatch):
    create = storage.create

    def creating(path, **options):
        return create(path.replace(".recordmill-cache", "missing"), **options)

    monkeypatch.setattr(storage, "create", creating)
    assert len(values(job.through(reader, LOGGED, {"type": "deduplicate"}, cache="cache"))) == 200
    assert "could not be cached" in job.summary.warnings[0]


@pytest.mark.slow
def test_runs_at_once_that_evict_each_other_give_the_same_bytes(job, reader):
    steps = [reader, LOGGED, {"type": "deduplicate", "key": "k"}]
    config = {
        "params": {"out": None},
        "steps": [*steps, {"type": "write_parquet", "path": "${out}"}],
    }
    Path("job.yaml").write_text(json.dumps(config))

    rm.run("job.yaml", {"out": "clean"})

    def run(number):
        limit = ["--cache-bytes", "1"] if number % 3 == 1 else []
        done = command("run", "job.yaml", "--set", f"out=o{number}", "--cache", "cache", *limit)
        assert done.returncode == 0, done.stderr
        return contents(f"o{number}")

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(6))) == [contents("clean")] * 6


def test_on_an_object_store_and_on_dask(job, reader, s3, dask):
    fit = {"type": "scale", "columns": "k"}
    steps = reader | {"path": str(job.folder / "in")}, LOGGED, fit, {"type": "deduplicate"}
    expected = contents(job.through(*steps))
    for options in ({"cache": s3}, {"cache": "cache", "beam_options": dask.flags}):
        for wanted in ([], ["read_csv", "python", "scale", "deduplicate"]):
            assert contents(job.through(*steps, **options)) == expected and reused(job) == wanted
    job.through(*steps, cache=s3, cache_bytes=0)
    assert not storage.children(f"{s3}/.recordmill-cache")


def test_a_look_at_the_rows_uses_it_too(job, reader):
    rows = rm.read_csv("in").python("logged:step").deduplicate("k")
    assert rows.to_arrow(cache="cache").num_rows == 9 and files_seen() == [0, 1, 2, 3]
    assert rows.filter("k > 6").head(cache="cache")["k"].to_pylist() == [7, 8] and not files_seen()


def test_small_batches_come_back_as_they_were(job, resize):
    resize(text_block=2000, small_batch=1000, query=1000)
    reader = job.csv(id=range(60_000), z=[0] * 60_000)
    few = {"type": "filter", "where": "id % 2000 = 0", "cache": True}
    marking = {"type": "python", "function": "tests.support.probes:marking_batches"}
    sizes = values(job.through(reader, few, marking), "z")
    job.through(reader, few, LOGGED | {"function": "tests.support.probes:unchanged"}, cache="cache")
    assert values(job.through(reader, few, marking, cache="cache"), "z") == sizes
    assert reused(job) == ["read_csv", "filter"] and max(sizes) < len(sizes)
