"""`trace` on each kind of source, dataset and step, and where it cannot answer."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import recordmill as rm
from tests.support.workbench import command, contents


def places(found):
    return [(Path(one["file"]).name, one.get("line"), one.get("record")) for one in found]


def test_lines_are_those_of_the_file_as_it_was_saved(job):
    Path("a.csv").write_bytes(b'Sales\r\n\r\nid;note\r\n1;"two\r\nlines"\r\n\r\n;\r\n2;b\r\n')
    Path("a.json").write_text('[\n{"id": 1}, {"id": 2},\n\n{"id": 3}]')
    job.parquet("a.parquet", id=[1, 2, 3])
    traced = {
        reader: places(getattr(rm, reader)(path).write_csv("out").trace("id >= 2"))
        for reader, path in {
            "read_csv": "a.csv",
            "read_json": "a.json",
            "read_parquet": "a.parquet",
        }.items()
    }
    assert traced == {
        "read_csv": [("a.csv", 8, None)],
        "read_json": [("a.json", 2, 2), ("a.json", 4, 3)],
        "read_parquet": [("a.parquet", None, 2), ("a.parquet", None, 3)],
    }
    assert not Path("out").exists()


@pytest.mark.parametrize("format", ["jsonl", "tfrecord", "arrow"])
def test_places_count_on_across_splits(job, format):
    out = job.through(job.csv(id=range(300)), to=format)
    (out / "_manifest.json").unlink()
    (found,) = getattr(rm, f"read_{format}")(out, split_bytes=500).write_csv("o").trace("id = 250")
    assert found.get("line", found.get("record")) == 251 and found["rows"] == {
        str(job.folder / "o"): [250]
    }


def test_a_row_that_is_a_file_is_named_by_it(job):
    Path("in").mkdir()
    for name in "abc":
        Path(f"in/{name}.txt").write_text(name)
    rm.read_files("in").assign_shards(1, shuffle=True).write_parquet("out").run()
    written = rm.open_dataset("out").to_arrow()["content"].to_pylist()
    assert places(rm.trace("out", row=range(3))) == [
        (f"{one.decode()}.txt", None, None) for one in written
    ]


def test_reasons(job):
    good = "The cat sat with the dog and that was all that came of it."
    job.csv("in/day=2/a.csv", id=range(1, 41), text=["short"] + [good] * 39)
    job.csv("in/day=1/a.csv", id=[0], text=[good])
    rows = rm.read_csv("in").filter("day = 2").text_quality(rules="gopher", set={"min_words": 5})
    parts = rows.split(where={"train": "id <> 2", "eval": "otherwise"})
    known = rm.read_frame(pa.table({"id": [3, 4, 77]}), name="known")
    made = parts["train"].join(known, key="id").join(known, key="id", how="semi", name="semi")
    fates = made.write_parquet("out").trace("id <= 5")
    assert [(one.get("step"), one.get("reason")) for one in fates] == [
        ("filter", "its condition rules out the file's folder"),
        ("text_quality", "min_words"),
        ("split", "it goes to a part that no step writes"),
        (None, None),
        (None, None),
        ("join", "it has no match"),
    ]
    fates = made.write_parquet("out").trace("id > 3", source="known")
    assert [(one["record"], one.get("reason")) for one in fates] == [
        (2, None),
        (3, "no row of the first input takes it"),
    ]


def test_a_duplicate_across_parts_names_the_held_out_row(job):
    parts = rm.read_csv(job.csv(id=[0, 1, 2], k=[5, 6, 5])["path"]).split(
        where={"train": "id < 2", "eval": "otherwise"}
    )
    (fate,) = parts.deduplicate("k", dropped="dropped").write_csv("out").trace("id = 0")
    assert (fate["step"], fate["reason"], fate["duplicate_of"]["line"]) == (
        "deduplicate",
        "duplicate",
        4,
    )


def test_a_function_that_relates_rows_gives_candidates_and_says_so(job):
    rows = rm.read_csv(job.csv(id=range(6), k=[0, 0, 0, 1, 1, 1])["path"])
    largest = rows.python(lambda batch: batch.filter(pc.equal(batch["id"], pc.max(batch["id"]))))
    by_key = rows.python(lambda batch: batch, key="k").filter("id = 4")
    for number, (made, lines) in enumerate([(largest, range(2, 8)), (by_key, range(5, 8))]):
        written = made.write_parquet(f"out{number}")
        written.run()
        found = rm.trace(f"out{number}", row=0, config=written)
        assert sorted(one["line"] for one in found) == list(lines)
        assert {one["certain"] for one in found} == {False}


@pytest.mark.slow
@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("partition_by", [None, "part"])
def test_each_row_of_a_dataset_that_several_runs_wrote(job, incremental, partition_by):
    for day in (3, 1, 2):
        ids = range(100 * day + 2, 100 * day + 12)
        job.csv(
            f"in/{day}.csv", id=ids, part=[n % 2 + (0 if incremental else 2 * day) for n in ids]
        )
        rows = rm.read_csv("in" if incremental or not partition_by else f"in/{day}.csv")
        rows = rows.sample(0.9).assign_shards(2, shuffle=True)
        rows.write_parquet("out", partition_by=partition_by).run(
            incremental=incremental, overwrite=not (incremental or partition_by), seed=4
        )
    job.csv("in/0.csv", id=[2], part=[0])
    ids = rm.open_dataset("out").to_arrow()["id"].to_pylist()
    assert len(ids) > 20
    assert places(rm.trace("out", row=range(len(ids)))) == [
        (f"{n // 100}.csv", n % 100, None) for n in ids
    ]


def test_forward_numbers_are_those_of_a_partitioned_dataset(job):
    rows = rm.read_csv(job.csv(id=range(30), part=[n * 5 % 12 for n in range(30)])["path"])
    written = rows.write_parquet("out", partition_by="part", num_shards=2)
    written.run()
    ids = rm.open_dataset("out").to_arrow()["id"].to_pylist()
    assert [ids[row] for fate in written.trace("true") for (row,) in fate["rows"].values()] == list(
        range(30)
    )


def test_what_has_changed_since_is_said(job):
    Path("own.py").write_text("def same(batch):\n    return batch\n")
    reader = job.csv("in/a.csv", id=range(5)) | {"path": "in"}
    out = job.through(reader, {"type": "python", "function": "own:same"})
    before = contents(job.folder)
    assert places(rm.trace(out, row=4)) == [("a.csv", 6, None)] and contents(job.folder) == before
    Path("own.py").write_text("def same(batch):\n    return batch[::-1]\n")
    with pytest.raises(rm.DataError, match="options, code or files have changed"):
        rm.trace(out, row=0)
    os.utime("in/a.csv", (1, 1))
    with pytest.raises(rm.DataError, match="a.csv has changed"):
        rm.trace(out, row=0)
    os.remove("in/a.csv")
    with pytest.raises(rm.DataError, match="a.csv is gone"):
        rm.trace(out, row=0)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "python", "function": "os:getcwd"}, "not in the working directory"),
        (
            {"type": "read_sql", "url": "sqlite:///none.db", "password": "env:HOME"},
            "secret of yours",
        ),
    ],
)
def test_a_manifest_alone_runs_no_library_and_sends_no_secret(job, step, message):
    path = job.through(job.csv(id=[1])) / "_manifest.json"
    manifest = json.loads(path.read_text())
    manifest["provenance"]["resolved"]["steps"].insert(1, step)
    path.write_text(json.dumps(manifest))
    with pytest.raises(rm.ConfigError, match=message):
        rm.trace(path.parent, row=0)


def test_a_limit_is_told(job):
    rows = rm.read_csv(job.csv(id=range(9))["path"]).group_by(columns={"n": "count(*)"})
    rows.write_csv("out").run()
    with pytest.warns(UserWarning, match="over 4 rows"):
        assert len(rm.trace("out", row=0, limit=4)) == 4
    with pytest.warns(UserWarning, match="first 4 matching"):
        assert len(rm.trace(rows.write_csv("out"), where="true", limit=4)) == 4


@pytest.mark.slow
def test_the_command(job):
    steps = [job.csv(id=[1, 2, 2]), {"type": "deduplicate"}, {"type": "write_csv", "path": "out"}]
    Path("job.yaml").write_text(json.dumps({"steps": steps}))
    source = job.folder / "in.csv"
    assert command("trace", "job.yaml", "--where", "id = 2").stdout.splitlines() == [
        f"{source}, line 3: written to {job.folder}/out (row 1)",
        f"{source}, line 4: dropped by 'deduplicate': duplicate of {source}, line 3",
    ]
    job.run(*steps)
    found = json.loads(command("trace", "out", "--row", "1", "--json").stdout)
    assert found == {"row": 1, "source": "read_csv", "file": str(source), "line": 3}
    for words, message in {
        "out --row 2": "from 0 to 1",
        "out": "give either",
        ". --row 0": "Choose one of its parts: out",
        "job.yaml --where di=1": "di",
    }.items():
        done = command("trace", *words.split())
        assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("shuffle", [False, "blocks", "global"])
def test_a_steps_row_numbers_are_those_of_its_batch(job, shuffle):
    outs = [job.through(job.csv(id=range(n, n + 53)), write={"num_shards": 3}) for n in (0, 1000)]
    options = {"shuffle": shuffle, "world_size": 2, "rank": 1, "epochs": 2}
    stream = rm.open_dataset(outs[0]).stream(8, **options)
    for step, batch in enumerate(stream):
        assert stream.rows_at(step).tolist() == batch["id"].tolist()
    mixed = rm.mix_datasets(
        dict(zip("ab", map(rm.open_dataset, outs), strict=True)), {"a": 1, "b": 2}
    ).stream(8, **options)
    for step, batch in enumerate(mixed):
        assert (mixed.rows_at(step) @ [1000, 1]).tolist() == batch["id"].tolist()
