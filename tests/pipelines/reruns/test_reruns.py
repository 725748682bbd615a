import json
import os
import shutil

import pytest

import recordmill
from recordmill import ConfigError, DataError, OutputConflictError
from tests.support.workbench import contents, manifest, values


def steps(reader, shards=4, **write):
    assign = {"type": "assign_shards", "num_shards": shards}
    return [reader, assign, {"type": "write_parquet", "path": "out", **write}]


@pytest.mark.slow
def test_a_smaller_second_export_leaves_only_itself_and_strangers(job):
    reader = job.csv(id=range(100))
    job.run(*steps(reader))
    (job.folder / "out/notes.txt").write_text("mine")
    before = contents("out")
    with pytest.raises(OutputConflictError, match="--overwrite"):
        job.run(*steps(reader, 2))
    assert contents("out") == before
    job.run(*steps(reader, 2, if_exists="overwrite"))
    shards = [shard["path"] for shard in manifest("out")["shards"]]
    assert len(shards) == 2 and set(contents("out")) == {
        *shards,
        "notes.txt",
        ".huggingface.yaml",
        "_SUCCESS",
        "_manifest.json",
    }


@pytest.mark.slow
def test_what_makes_a_run_out_of_date(job):
    reader = job.csv(id=range(10))
    statuses = [job.run(*steps(reader)).status, job.run(*steps(reader), workers=1).status]
    next((job.folder / "out").glob("part-*")).unlink()
    statuses.append(job.run(*steps(reader)).status)
    os.utime(reader["path"], (1, 1))
    statuses.append(job.run(*steps(reader), overwrite=True).status)
    statuses.append(job.run(*steps(reader), overwrite=True).status)
    assert statuses == ["written", "up_to_date", "written", "written", "up_to_date"]


@pytest.mark.slow
def test_overwrite_mends_a_damaged_shard(job):
    reader = job.csv(id=range(10))
    job.run(*steps(reader))
    whole, shard = contents("out"), next((job.folder / "out").glob("part-*"))
    shard.write_bytes(shard.read_bytes()[::-1])
    assert job.run(*steps(reader), overwrite=True).status == "written"
    assert contents("out") == whole


def test_a_trial_does_not_replace_real_data(job):
    config = steps(job.csv(id=range(10)), if_exists="overwrite")
    job.run(*config)
    with pytest.raises(OutputConflictError):
        job.run(*config, limit=3)
    assert len(values("out")) == 10


@pytest.mark.slow
@pytest.mark.parametrize("to", ["parquet", "tfrecord", "csv", "jsonl"])
def test_hive_columns_are_ordinary_once_written(job, to):
    job.csv("in/day=7/a.csv", id=[1, 2])
    reader = {"type": "read_csv", "path": "in"}
    out = job.through(reader, to=to)
    again = job.table({"type": f"read_{to}", "path": str(out)})
    assert again.to_pydict() == {"id": [1, 2], "day": [7, 7]}
    assert job.table(reader, {"type": "select", "columns": ["day"]}).to_pydict() == {"day": [7, 7]}


@pytest.mark.slow
def test_no_rows_fails_unless_allowed(job):
    reader, nothing = job.csv(id=[1]), {"type": "filter", "where": "false"}
    with pytest.raises(DataError, match="allow_empty"):
        job.through(reader, nothing)
    assert values(job.through(reader, nothing, write={"allow_empty": True})) == []


@pytest.mark.slow
def test_rejects_are_kept_and_the_counts_add_up(job):
    rows = [f"{n},{'bad' if n % 100 == 7 else n}" for n in range(500)]
    (job.folder / "in.csv").write_text("\n".join(["id,x", *rows]))
    reader = {"type": "read_csv", "path": "in.csv", "schema": {"x": "int64"}, "split_bytes": 600}
    out = job.through(reader | {"max_bad_rows": 5}, {"type": "filter", "where": "id < 400"})
    counts = job.summary.rows_read, job.summary.rows_rejected, job.summary.rows_filtered
    assert (*counts, manifest(out)["rows"]) == (500, 5, 99, 396)
    (kept,) = out.glob("_rejects/*")
    rejects = [json.loads(line) for line in kept.read_text().splitlines()]
    assert [(r["line"], r["column"]) for r in rejects] == [(n + 2, "x") for n in range(7, 500, 100)]
    with pytest.raises(DataError, match=r"5 bad rows, more than max_bad_rows \(4\).*line 9"):
        job.through(reader | {"max_bad_rows": 4})


@pytest.mark.slow
def test_rejects_hold_content_only_on_request(job):
    (job.folder / "in.csv").write_text("id,phone,ssn\n1,5,a\n2,555-0100,078-05-1120\n")
    reader = {"type": "read_csv", "path": "in.csv", "schema": {"phone": "int64"}, "max_bad_rows": 1}
    for asked in (False, True):
        out = job.through(reader | {"bad_row_content": asked}, {"type": "select", "drop": "ssn"})
        shown = f"{contents(out)} {job.summary.warnings}"
        assert [text in shown for text in ("555-0100", "078-05-1120")] == [asked, asked]


class TestIncremental:
    def run(self, *extra, **options):
        split = {"type": "split", "where": {"even": "id % 2 = 0", "odd": "otherwise"}}
        writes = [
            {"type": "write_parquet", "input": f"split.{p}", "path": p} for p in ("even", "odd")
        ]
        config = {
            "incremental": True,
            "steps": [{"type": "read_csv", "path": "in"}, *extra, split, *writes],
        }
        return recordmill.run(config, **options)

    @pytest.mark.slow
    def test_adds_only_new_files(self, job):
        job.csv("in/b.csv", id=[0, 1])
        self.run()
        first = contents("even")
        assert self.run().status == "up_to_date"
        job.csv("in/a.csv", id=[2])
        (job.folder / "in/b.csv").unlink()
        assert self.run().rows_read == 1
        assert (values("even"), values("odd")) == ([0, 2], [1])
        assert all(
            contents("even")[name] == first[name] for name in first if name.startswith("part")
        )

    @pytest.mark.slow
    def test_refuses_a_changed_file_until_it_is_rebuilt(self, job):
        job.csv("in/a.csv", id=[0, 1])
        self.run()
        job.csv("in/a.csv", id=[10, 11])
        with pytest.raises(DataError, match="a.csv: this file changed after"):
            self.run()
        self.run(overwrite=True)
        assert values("even") == [10]

    @pytest.mark.slow
    def test_refuses_another_schema(self, job):
        job.csv("in/a.csv", id=[0, 1], x=[1, 2])
        self.run()
        job.csv("in/b.csv", id=[2], x=[0.5])
        with pytest.raises(DataError, match="column 'x'.*int64.*float64"):
            self.run()

    @pytest.mark.slow
    def test_catches_up_after_dying_between_two_commits(self, job, monkeypatch):
        from recordmill.io_connectors.datasets.folder_commit import FolderCommit

        job.csv("in/a.csv", id=[0, 1])
        self.run()
        job.csv("in/b.csv", id=[2, 3])
        switch, switched = FolderCommit.switch, []

        def only_the_first(commit):
            switched.append(commit)
            return switch(commit) if len(switched) == 1 else 1 / 0

        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(FolderCommit, "switch", only_the_first)
            self.run()
        job.csv("in/c.csv", id=[4, 5])
        self.run()
        assert (values("even"), values("odd")) == ([0, 2, 4], [1, 3, 5])

    def test_an_output_that_lacks_several_runs_is_rebuilt_by_force(self, job):
        for name, ids in [("a", [0, 1]), ("b", [2, 3])]:
            job.csv(f"in/{name}.csv", id=ids)
            self.run()
        shutil.rmtree("odd")
        with pytest.raises(DataError, match="a.csv: one output lacks.*--force"):
            self.run()
        self.run(force=True)
        assert (values("even"), values("odd")) == ([0, 2], [1, 3])

    def test_refuses_a_step_that_needs_all_rows(self, job):
        with pytest.raises(ConfigError, match="cannot be incremental"):
            self.run({"type": "deduplicate"})
