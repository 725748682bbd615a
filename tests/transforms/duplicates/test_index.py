import json
import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import recordmill
from recordmill import ConfigError, DataError
from recordmill.errors import OutputConflictError
from recordmill.transforms.duplicates import index_update
from recordmill.transforms.duplicates.index_state import read_state
from tests.support.tiny_sizes import cells, resized
from tests.support.workbench import contents, shard_tables, values
from tests.transforms.text.test_duplicates import clusters_of, firsts_of_clusters

pytestmark = pytest.mark.usefixtures("job")
EXACT = {"type": "deduplicate", "key": "text"}
NEAR = {"type": "deduplicate_near", "ngram": 1, "bands": 2, "rows": 1}


def save(name, texts, first_id=0):
    os.makedirs("in", exist_ok=True)
    rows = (json.dumps({"id": first_id + n, "text": text}) for n, text in enumerate(texts))
    Path(f"in/{name}.jsonl").write_text("\n".join(rows) + "\n")


def config(name, out=None, step=EXACT, above=(), writer=None, split_bytes=None, **options):
    reader = {"type": "read_jsonl", "path": f"in/{name}.jsonl", "split_bytes": split_bytes}
    writer = writer or {"type": "write_parquet", "path": out or name, "allow_empty": True}
    return {"steps": [reader, *above, step | {"index": "index"} | options, writer]}


def add(name, out=None, run=None, **options):
    recordmill.run(config(name, out, **options), **run or {})
    return values(out or name, "text")


def indexed():
    state = read_state("index")
    return [run.name for run in state.runs] if state else []


def three_crawls(seed, size=80):
    draw = random.Random(seed)
    texts = [" ".join(f"w{draw.randrange(500)}" for _ in range(3)) for _ in range(3 * size)]
    for number in draw.sample(range(1, len(texts)), size):
        texts[number] = texts[draw.randrange(number)]
    return texts


def model(step, texts, ends):
    """A row stays if it is the first of its kind among its own crawl and those before."""
    for start, end in zip([0, *ends], ends, strict=False):
        seen = texts[:end]
        firsts = firsts_of_clusters(seen, 1, 2, 1) if step is NEAR else map(seen.index, seen)
        yield sorted({first for first in firsts if first >= start})


@pytest.mark.parametrize("step", [EXACT, NEAR], ids=["exact", "near"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_crawls_added_one_by_one_leave_the_rows_of_a_plain_model(step, seed, resize):
    if seed:
        resize(band_block=1, index_group_rows=7, hashed_partition=1, **cells(5))
    texts, ends = three_crawls(seed), [80, 160, 240]
    wanted, originals = list(model(step, texts, ends)), {}
    for number, name in enumerate("abc"):
        save(name, texts[80 * number : ends[number]], 80 * number)
        add(name, step=step, dropped=f"dropped-{name}", split_bytes=seed * 900 or None)
        assert values(name) == wanted[number] and 5 < len(wanted[number]) < 80
        dropped = pa.concat_tables(shard_tables(f"dropped-{name}")).to_pydict()
        originals |= dict(zip(dropped["id"], map(int, dropped["duplicate_of"]), strict=True))
    kept = {row for rows in wanted for row in rows}
    assert originals.keys() == set(range(240)) - kept
    clusters = clusters_of(texts, 1, 2, 1) if step is NEAR else list(map(texts.index, texts))
    for row, original in originals.items():
        assert original < row and clusters[original] == clusters[row]
        assert original in kept or (step is NEAR and original // 80 < row // 80)


def test_an_incremental_job_leaves_the_same_rows():
    texts = three_crawls(3)
    incremental = config("*", "out", NEAR, dropped="dropped") | {"incremental": True}
    for number, name in enumerate("abc"):
        save(name, texts[80 * number : 80 * number + 80], 80 * number)
        recordmill.run(incremental)
    assert values("out") == [row for rows in model(NEAR, texts, [80, 160, 240]) for row in rows]
    assert recordmill.run(incremental).status == "up_to_date" and len(indexed()) == 3
    recordmill.run(incremental, force=True)
    assert values("out") == next(model(NEAR, texts, [240])) and len(indexed()) == 1
    shutil.rmtree("index")
    save("d", texts[:3])
    with pytest.raises(ConfigError, match="the index is empty, though the outputs have rows"):
        recordmill.run(incremental)


def test_without_an_index_an_incremental_job_is_told_of_it():
    save("a", "xy")
    with pytest.raises(ConfigError, match="Give it an `index`"):
        recordmill.run(config("a", index=None), incremental=True)


@pytest.fixture
def two():
    save("a", "xyx")
    save("b", "yz", 10)
    assert (add("a"), add("b")) == (["x", "y"], ["z"])


def test_a_rerun_is_no_duplicate_of_itself(two):
    before = contents(".")
    for name in "ab":
        assert recordmill.run(config(name)).status == "up_to_date"
        assert not recordmill.run(config(name), force=True).warnings
    assert contents(".") == before
    assert add("a", "elsewhere") == ["x", "y"] and add("b", "also") == ["z"]
    assert indexed() == ["run-1", "run-2"]


def test_a_corrected_input_replaces_its_run_and_makes_later_ones_stale(two):
    save("a", "xw")
    (warning,) = recordmill.run(config("a"), overwrite=True).warnings
    assert values("a", "text") == ["x", "w"] and warning.endswith("/b.")
    assert add("b") == ["y", "z"] and len(os.listdir("index")) == 5


def test_a_job_over_all_the_files_takes_the_place_of_those_over_some(two):
    assert add("*", "all") == ["x", "y", "z"] and indexed() == ["run-1"]


def test_a_lost_index_is_made_again(two):
    before = contents("index")
    shutil.rmtree("index")
    add("a"), add("b")
    assert contents("index") == before
    for file in Path("index").glob("hashes-*"):
        file.unlink()
    with pytest.raises(DataError, match=r"hashes-.*missing or damaged"):
        add("b")
    add("a"), add("b")
    assert contents("index") == before


@pytest.mark.parametrize("change", ["content", "steps", "moved", "sample"])
def test_what_may_be_a_rerun_or_new_rows_stops_until_it_is_named(change):
    save("a", "xy")
    add("a")
    name, out, above = "a", "other", []
    if change == "content":
        save("a", "xyz")
    elif change == "steps":
        above = [{"type": "filter", "where": "id >= 0"}]
    elif change == "moved":
        os.rename("in/a.jsonl", "in/moved.jsonl")
        name = "moved"
    else:
        save("whole", "xyz")
        name, out = "whole", "a"
    run, new = {"overwrite": True}, ["z"] * (change in ("content", "sample"))
    with pytest.raises(ConfigError, match="Set `index_as: run-1`"):
        add(name, out, run, above=above)
    shutil.copytree("index", "copy")
    assert add(name, out, run, above=above, index_as="run-1") == ["x", "y", *new]
    assert add(name, out, run, above=above, index_as=2027, index="copy") == new


def test_trials_and_previews_consult_the_index_and_leave_it_alone(two):
    before = contents("index")
    save("c", "zq", 20)
    assert add("c", run={"limit": 5}) == ["q"]
    rows = recordmill.read_jsonl("in/b.jsonl").filter(where="id > 0")
    assert rows.deduplicate(key="text", index="index").to_arrow()["text"].to_pylist() == ["z"]
    assert contents("index") == before


def test_the_cache_follows_the_index(two):
    save("c", "zq", 20)
    cached = {"cache": "cache", "force": True}
    assert add("c", run=cached) == ["q"]
    before = contents("index")
    shutil.rmtree("index")
    assert add("c", run=cached) == ["z", "q"]
    shutil.rmtree("index")
    add("a"), add("b")
    assert add("c", run=cached) == ["q"] and contents("index") == before


def test_the_bytes_of_an_index_do_not_follow_the_partitions(job):
    save("a", three_crawls(4))
    add("a", step=NEAR)
    os.rename("index", "first")
    with resized(band_block=1, hashed_partition=1, **cells(7)):
        add("a", step=NEAR, run={"workers": 1})
    assert contents("index") == contents("first")
    (file,) = Path("index").glob("hashes-*")
    hashes = pq.read_table(file)["hash"].to_pylist()
    assert hashes == sorted(set(hashes))


@pytest.mark.slow
def test_a_cluster_gives_the_same_bytes(dask):
    texts = three_crawls(5)
    save("a", texts[:120])
    save("b", texts[120:], 120)
    made = []
    for run in ({}, {"beam_options": dask.flags}):
        for name in "ab":
            add(name, run=run, step=NEAR, dropped=f"dropped-{name}", split_bytes=900)
        folders = ["index", "a", "b", "dropped-a", "dropped-b"]
        made.append(list(map(contents, folders)))
        for folder in folders:
            shutil.rmtree(folder)
    assert made[0] == made[1]


@pytest.mark.slow
def test_an_index_in_an_object_store(s3):
    save("a", "xy")
    save("b", "yz")
    assert [add(name, index=s3) for name in "aba"] == [["x", "y"], ["z"], ["x", "y"]]


def test_below_a_split_the_rows_of_all_parts_are_indexed():
    save("a", [f"text {n}" for n in range(40)])
    save("b", [f"text {n}" for n in range(60)])
    split = {"type": "split", "fractions": {"train": 0.5, "test": 0.5}}
    for name in "ab":
        recordmill.run(config(name, above=[split]))
    assert sorted(values("b/train") + values("b/test")) == list(range(40, 60))


def test_rows_without_an_id_name_the_run(two):
    save("c", "zqq", 20)
    add("c", above=[{"type": "select", "columns": ["text"]}], dropped="dropped")
    assert values("dropped", "duplicate_of") == ["11", "run-3"]


def test_duplicate_of_needs_no_index():
    save("a", "xyxy", 5)
    add("a", index=None, id="id", dropped="dropped")
    assert values("dropped", "duplicate_of") == ["5", "6"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": NEAR}, "made with step deduplicate, and this run has deduplicate_near"),
        ({"key": "id"}, r"made with key \['text: string'\]"),
        ({"index": "c/index"}, "it lies in the output"),
        ({"index": None, "index_as": "x"}, "give `index` too"),
        ({"above": [EXACT | {"index": "index", "name": "first"}]}, "another step uses"),
    ],
)
def test_settings_that_do_not_fit_are_refused(two, options, message):
    save("c", "q")
    with pytest.raises(ConfigError, match=message):
        add("c", **options)


def test_damage_and_newer_versions_are_named(two):
    save("c", "xz")
    file = Path("index", read_state("index").runs[0].files["hashes"].path)
    content = bytearray(file.read_bytes())
    content[content.index(pq.read_table(file)["check"][0].as_py().to_bytes(8, "little"))] ^= 1
    file.write_bytes(content)
    with pytest.raises(DataError, match=f"{file.name}.*missing or damaged"):
        add("c")
    for text, message in [("{", "damaged"), ('{"format_version": 2}', "newer than this")]:
        Path("index/_index.json").write_text(text)
        with pytest.raises(DataError, match=message):
            add("c")
    assert not os.path.exists("c")


def test_of_two_runs_at_once_the_second_to_commit_stops(monkeypatch):
    save("a", "xy")
    save("b", "yz")
    committing = index_update.IndexUpdate.committing

    def overtaken(*arguments):
        monkeypatch.setattr(index_update.IndexUpdate, "committing", committing)
        add("a")
        return committing(*arguments)

    monkeypatch.setattr(index_update.IndexUpdate, "committing", overtaken)
    with pytest.raises(OutputConflictError, match="another run has added to the index"):
        add("b")
    assert add("b") == ["z"]


def after_each_kill(run, tmp_path_factory):
    """Puts back, in turn, the files as they were before each change that `run` made visible."""
    here, copies, folder = os.getcwd(), [], tmp_path_factory.mktemp("killed")

    def watched(change):
        def call(*paths, **options):
            if "_staging" not in str(paths[-1]) and str(paths[-1]).startswith(here):
                copies.append(folder / str(len(copies)))
                shutil.copytree(here, copies[-1], ignore=shutil.ignore_patterns("in"))
            return change(*paths, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "remove", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        run()
    for copy in copies:
        for name in set(os.listdir()) - {"in"}:
            shutil.rmtree(name) if os.path.isdir(name) else os.remove(name)
        shutil.copytree(copy, here, dirs_exist_ok=True)
        yield


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["new", "replacing", "incremental"])
def test_a_kill_at_any_moment_keeps_index_and_output_in_step(kind, tmp_path_factory):
    save("a", "xy")
    save("probe", "xyz")
    second = config("b", dropped="dropped")
    if kind == "incremental":
        second = config("[ab]", "b", dropped="dropped") | {"incremental": True}
    recordmill.run(second if kind == "incremental" else config("a"))
    if kind == "replacing":
        save("b", "yw")
        recordmill.run(second)
    save("b", "yz")
    overwrite, seen = kind == "replacing", set()
    for _ in after_each_kill(lambda: recordmill.run(second, overwrite=overwrite), tmp_path_factory):
        is_published = os.path.exists("b/_manifest.json") and "z" in values("b", "text")
        probe = recordmill.read_jsonl("in/probe.jsonl").deduplicate(key="text", index="index")
        assert probe.to_arrow()["text"].to_pylist() == ([] if is_published else ["z"])
        seen.add(is_published)
        recordmill.run(second, overwrite=overwrite)
        assert values("b", "text") == ["x", "y"] * (kind == "incremental") + ["z"]
        assert values("dropped", "text") == ["y"] and len(indexed()) == 2
    assert seen == {False, True}


@pytest.mark.slow
def test_after_a_kill_beside_a_table_no_other_job_goes_first(tmp_path_factory):
    save("a", "xy")
    save("b", "yz")
    first, refused = (
        config("a", writer={"type": "write_delta", "table": "table", "mode": "append"}),
        0,
    )
    for _ in after_each_kill(lambda: recordmill.run(first), tmp_path_factory):
        if (state := read_state("index")) and state.pending:
            with pytest.raises(ConfigError, match="Run that job again first"):
                add("b")
            refused += 1
        recordmill.run(first)
        assert DeltaTable("table").to_pyarrow_table()["text"].to_pylist() == ["x", "y"]
        assert add("b") == ["z"]
    assert refused
