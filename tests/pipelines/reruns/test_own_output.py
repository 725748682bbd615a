"""A job never reads its own output as input."""

import os

import deltalake
import pyarrow as pa
import pytest

import recordmill
from recordmill import ConfigError
from recordmill.io_connectors import CsvSink, CsvSource
from recordmill.transforms import Read, Write
from tests.support.workbench import command, contents, values

CSV = {"type": "write_csv", "path": "in/out"}


def read(path):
    return {"type": "read_csv", "path": path}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--to", "csv", "--overwrite"], ["--to", "delta"]])
def test_convert_into_the_input_folder(job, flags):
    job.csv("in/a.csv", id=[1, 2])
    for _ in range(2):
        done = command("convert", "in", "in/out", *flags)
        assert "(2 rows" in done.stdout, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("in", CSV),
        ("in/*", CSV),
        ("in/**/*.csv", CSV),
        ("link", CSV),
        ("in", CSV | {"path": "link/out"}),
        ("in/*.csv", CSV | {"path": "in"}),
        ("in", {"type": "write_tfrecord", "path": "in/deep/out"}),
        ("in", {"type": "write_delta", "table": "in/out"}),
        ("in", {"type": "write_iceberg", "table": "in/out"}),
    ],
)
def test_a_rerun_reads_only_what_is_not_its_own(job, path, write):
    job.csv("in/a.csv", id=[1, 2])
    os.symlink("in", "link")
    fit = {"type": "scale", "columns": "id", "fit_on": "read_csv", "path": "in/fit.csv"}
    assert job.run(read(path), fit, write).rows_read == 2
    assert job.run(read(path), fit, write).status == "up_to_date"
    job.csv("in/b.csv", id=[3])
    write = write | ({"mode": "overwrite"} if "table" in write else {})
    assert job.run(read(path), fit, write, overwrite=True).rows_read == 3


def test_an_incremental_job_does_not_take_its_shards_for_new_files(job):
    job.csv("in/a.csv", id=[1, 2])
    config = {"incremental": True, "steps": [read("in"), CSV]}
    assert [recordmill.run(config).status for _ in range(2)] == ["written", "up_to_date"]


@pytest.mark.slow
def test_in_python(job):
    job.csv("in/a.csv", id=[1, 2])
    for _ in range(2):
        with recordmill.pipeline(overwrite=True) as p:
            p | Read(CsvSource(path="in")) | Write(CsvSink(path="in/out"))
    assert len(recordmill.open_dataset("in/out")) == 2


def test_a_folder_of_plain_files_cannot_be_its_own_output(job):
    job.csv("in/a.csv", id=[1, 2])
    with pytest.raises(ConfigError, match="both the input and the output"):
        job.run(read("in"), CSV | {"path": "in"})
    assert set(contents(job.folder)) == {"in/a.csv"}


@pytest.mark.slow
def test_a_dataset_is_rewritten_in_place_once(job):
    out = str(job.through(job.csv(id=[1, 2])))
    steps = [
        {"type": "read_parquet", "path": out},
        {"type": "derive", "columns": {"id": "id + 10"}},
        {"type": "write_parquet", "path": out, "if_exists": "overwrite"},
    ]
    assert [job.run(*steps).status for _ in range(2)] == ["written", "up_to_date"]
    assert values(out) == [11, 12]


@pytest.mark.slow
def test_a_table_is_rewritten_once_and_never_appended_to_itself(job):
    deltalake.write_deltalake("table", pa.table({"id": [1, 2]}))
    steps = (
        {"type": "read_delta", "table": "table"},
        {"type": "derive", "columns": {"id": "id + 10"}},
    )
    write = {"type": "write_delta", "table": "table"}
    with pytest.raises(ConfigError, match="appends to the table that it reads"):
        job.run(*steps, write)
    for _ in range(2):
        job.run(*steps, write | {"mode": "overwrite"})
    assert values(job.through(steps[0])) == [11, 12]
