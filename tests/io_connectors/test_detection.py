"""Telling formats by content, and folders as the Hugging Face Hub lays them out."""

import json
import lzma
import pickle
import sqlite3
import subprocess
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

from recordmill import ConfigError, DataError, open_dataset
from recordmill.io_connectors.detect import reader_options
from recordmill.io_connectors.inspection import describe_path
from tests.support.workbench import command, values

COLUMNS = {"id": [1, 2], "text": ["a", "b"]}


def _sqlite(frame, path):
    connection = sqlite3.connect(path)
    frame.to_sql("rows", connection, index=False)
    connection.close()


WRITERS = {
    "arrow": pd.DataFrame.to_feather,
    "avro": lambda frame, path: pl.from_pandas(frame).write_avro(path),
    "orc": pd.DataFrame.to_orc,
    "excel": lambda frame, path: frame.to_excel(path.open("wb"), index=False, engine="openpyxl"),
    "sql": _sqlite,
    "jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, compression="xz"
    ),
    "csv": lambda frame, path: frame.to_csv(path, index=False, compression="xz"),
}


@pytest.mark.parametrize("format", WRITERS)
def test_a_file_with_no_telling_name(job, format):
    path = job.folder / "data"
    WRITERS[format](pd.DataFrame(COLUMNS), path)
    facts = describe_path(str(path), None, {})
    assert (facts["format"], facts["rows"]) == (format, 2)
    assert open_dataset(path).to_arrow().to_pydict() == COLUMNS
    assert values(job.through(reader_options(str(path), None, {}))) == [1, 2]


@pytest.mark.slow
def test_the_xz_program_reads_and_writes_the_same(job):
    out = job.through(job.csv(**COLUMNS), to="jsonl", write={"compression": "xz"})
    (shard,) = out.glob("*.jsonl.xz")
    lines = subprocess.run(["xz", "-dc", shard], capture_output=True, check=True).stdout
    assert [json.loads(line)["id"] for line in lines.splitlines()] == [1, 2]
    # The format allows zeros between and after streams.
    (job.folder / "joined").write_bytes((lzma.compress(lines) + bytes(8)) * 2)
    printed = command("cat", job.folder / "joined").stdout
    assert [json.loads(line)["id"] for line in printed.splitlines()] == [1, 2, 1, 2]


def test_a_sound_file_that_cannot_be_read_is_named_and_not_called_damaged(tmp_path):
    np.save(tmp_path / "a.npy", [1])
    (tmp_path / "b").write_bytes(pickle.dumps(COLUMNS, 4))
    with zipfile.ZipFile(tmp_path / "c", "w") as archive:
        archive.writestr("rows.csv", "id\n1\n")
    for name, what in {"a.npy": "a NumPy array", "b": "a Python pickle", "c": "a zip"}.items():
        with pytest.raises(DataError, match=f"this is {what}"):
            open_dataset(tmp_path / name)


@pytest.mark.parametrize(
    "format", ["arrow", "avro", "excel", "parquet", "csv", "jsonl", "tfrecord"]
)
def test_the_wrong_reader_names_the_right_one(tmp_path, format):
    pd.DataFrame(COLUMNS).to_orc(tmp_path / "a")
    with pytest.raises(DataError, match="this is an ORC file. Read it with read_orc"):
        open_dataset(tmp_path / "a", format=format).to_arrow()


@pytest.fixture
def hub(job):
    (job.folder / "hub/data").mkdir(parents=True)
    for name in ("README.md", "LICENSE", "dataset_infos.json", "build.py", ".gitattributes"):
        (job.folder / "hub" / name).write_text('{"default": {}}')
    for number, split in enumerate(["test", "train"]):
        path = job.folder / f"hub/data/{split}-00000-of-00001.parquet"
        pl.DataFrame({"id": [number]}).write_parquet(path)
    return job.folder / "hub"


@pytest.mark.parametrize("below", ["", "data", "data/*.parquet"])
def test_joining_a_hub_folders_splits_is_refused(job, hub, below):
    with pytest.raises(DataError, match="holds the splits test, train"):
        job.through(reader_options(str(hub / below), None, {}))


@pytest.mark.parametrize("below", ["", "data", "data/*.parquet"])
def test_but_one_can_be_chosen(job, hub, below):
    def read(split):
        return job.table(reader_options(str(hub / below), None, {"split": split}))["id"].to_pylist()

    assert (read("test"), read("train")) == ([0], [1])
    with pytest.raises(ConfigError, match="named for 'trian'. Did you mean 'train'"):
        read("trian")


@pytest.mark.slow
def test_one_split_or_a_list_of_them_is_read(job, hub):
    for paths, wanted in [(["train-*"], [1]), (["train-*", "test-*"], [1, 0])]:
        out = job.through({"type": "read_parquet", "path": [hub / "data" / one for one in paths]})
        assert values(out) == wanted and not job.summary.warnings


def test_side_files_are_read_when_they_are_asked_for(hub):
    assert len(open_dataset(hub, format="files")) == 5
    assert len(open_dataset(hub / "dataset_infos.json")) == 1
