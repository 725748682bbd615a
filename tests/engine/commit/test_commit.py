"""All that a job publishes goes through its commit, and a trial publishes next to nothing."""

import json
from typing import ClassVar

import deltalake
import pytest

import recordmill
from recordmill import DataError, OutputConflictError, StorageError
from recordmill.io_connectors import ParquetSink
from recordmill.io_connectors.datasets.file_sink import FileReceipt
from recordmill.io_connectors.datasets.folder_commit import FolderCommit
from tests.support.workbench import command, contents, manifest, values

PARQUET = {"type": "write_parquet", "path": "out"}
DELTA = {"type": "write_delta", "table": "table"}


@pytest.fixture(params=["vocabulary", "scale"])
def fitted(request, job):
    fit = {"type": request.param, "columns": "id", "fit_on": "read_csv", "path": "fit.json"}
    return job.csv(id=[5, 6, 7]), fit


def table_rows():
    return deltalake.DeltaTable("table").to_pyarrow_table().num_rows


@pytest.mark.slow
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_trial_leaves_the_fitted_file(job, fitted, overwrite):
    job.run(*fitted, PARQUET)
    real = (job.folder / "fit.json").read_bytes()
    trial = job.run(*fitted, PARQUET | {"path": "trial"}, limit=1, overwrite=overwrite)
    assert (job.folder / "fit.json").read_bytes() == real
    assert "writes no fitted file" in trial.warnings[0]
    assert job.run(*fitted, PARQUET).status == "up_to_date"


@pytest.mark.slow
@pytest.mark.parametrize("write", [PARQUET, DELTA])
def test_a_changed_fitted_file_makes_the_job_stale(job, fitted, write):
    job.run(*fitted, write)
    file = job.folder / "fit.json"
    real = file.read_bytes()
    assert job.run(*fitted, write).status == "up_to_date"
    for changed in (real.replace(b'"step": ', b'"step":\t'), b"{}"):
        file.write_bytes(changed)
        assert job.run(*fitted, write).status == "written" and file.read_bytes() == real
    assert write is PARQUET or table_rows() == 3


@pytest.mark.slow
def test_an_unrelated_file_is_replaced_only_on_request(job, fitted):
    (job.folder / "fit.json").write_text('{"mine": 1}')
    before = contents(job.folder)
    with pytest.raises(OutputConflictError, match="fit.json is not a file that this step wrote"):
        job.run(*fitted, PARQUET)
    assert contents(job.folder) == before
    job.run(*fitted, PARQUET, overwrite=True)
    assert json.loads((job.folder / "fit.json").read_text())["step"] == fitted[1]["type"]


@pytest.mark.slow
def test_a_failed_commit_leaves_the_old_fitted_file(job, fitted, monkeypatch):
    job.run(*fitted, PARQUET)
    job.csv(id=[8, 9])
    before = contents(job.folder)

    def refuse(*_):
        raise StorageError("refused")

    monkeypatch.setattr(FolderCommit, "switch", refuse)
    with pytest.raises(StorageError):
        job.run(*fitted, PARQUET, overwrite=True)
    assert contents(job.folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("combine", ["zip", "concat"])
def test_the_fits_of_two_branches_are_both_published(job, combine):
    steps = []
    for name, xs in {"a": [0, 2], "b": [10, 30]}.items():
        column = name if combine == "zip" else "x"
        scale = {"type": "scale", "name": f"scale_{name}", "columns": column, "fit_on": name}
        steps += [job.csv(f"{name}.csv", **{column: xs}) | {"name": name}, scale]
    out = job.through(*steps, {"type": combine, "input": ["scale_a", "scale_b"]})
    files = [json.loads((out / one["path"]).read_text()) for one in manifest(out)["attachments"]]
    assert [own["mean"] for file in files for own in file["columns"].values()] == [1, 20]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_trial_commits_to_no_table(job, mode, overwrite):
    steps = job.csv(id=[1, 2]), DELTA | {"mode": mode}
    trial = job.run(*steps, limit=1, overwrite=overwrite)
    assert trial.outputs[0].rows == 0 and "1 row(s) were not written" in trial.warnings[0]
    assert not (job.folder / "table").exists()
    job.run(*steps)
    job.run(*steps, limit=1, overwrite=overwrite)
    assert table_rows() == 2


@pytest.mark.slow
def test_nor_to_an_iceberg_table(job):
    steps = job.csv(id=[1, 2]), {"type": "write_iceberg", "table": "./table"}
    job.run(*steps, limit=1)
    job.run(*steps)
    assert values(job.through({"type": "read_iceberg", "table": "./table"})) == [1, 2]


class TwoFileSink(ParquetSink):
    role: ClassVar[str] = "count"

    def write(self, ticket, shard, batches, context):
        data = super().write(ticket, shard, batches, context)
        with self.stage(ticket) as stream:
            stream.write(str(data.rows).encode())
        files = {**data.files, self.role: stream.staged}
        return FileReceipt(shard=shard, rows=data.rows, files=files)


@pytest.mark.slow
def test_a_shard_of_two_files_is_published_verified_and_replaced_as_one(job):
    write = {"type": "tests.engine.commit.test_commit:TwoFileSink", "path": "out"}
    job.run(job.csv(id=range(9)), {"type": "assign_shards", "num_shards": 3}, write)
    job.run(job.csv(id=range(4)), write, overwrite=True)
    (count,) = (job.folder / "out").glob("part-*.count")
    assert count.read_text() == "4" and manifest("out")["format_version"] == 2
    assert len(recordmill.open_dataset("out")) == 4 and command("verify", "out").returncode == 0
    count.write_text("5")
    assert count.name in command("verify", "out").stderr


def test_a_damaged_manifest_names_the_key(job):
    out = job.through(job.csv(id=[1]))
    damaged = manifest(out)
    damaged["shards"][0]["bytes"] = "many"
    (out / "_manifest.json").write_text(json.dumps(damaged))
    with pytest.raises(DataError, match=r"damaged \(shards.0.bytes: "):
        recordmill.open_dataset(out)
