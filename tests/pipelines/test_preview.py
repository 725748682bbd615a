"""`preview`: the true first rows at any step, for no more reading than they take."""

import gzip
import json
import os
import re
from pathlib import Path

import pyarrow as pa
import pytest

import recordmill as rm
from recordmill.cli.samples import files
from recordmill.cli.samples.by_job import SAMPLES
from recordmill.io_connectors import CsvSource
from recordmill.pipelines.config.loading import resolve_config
from recordmill.pipelines.preview import preview
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.table_view import as_text
from tests.support.workbench import command, contents, shard_tables


def previewed(steps, step=None, rows=4):
    return preview(resolve_config({"seed": 3, "steps": list(steps)}), step, rows, Settings())


@pytest.mark.parametrize(
    "step",
    [
        {"type": "filter", "where": "id > 90"},
        {"type": "sample", "fraction": 0.3},
        {"type": "scale", "columns": "id"},
        {"type": "sort", "by": "k desc"},
        {"type": "group_by", "key": "k", "columns": {"n": "count(*)"}},
        {"type": "assign_shards", "bytes_per_shard": "1MB", "shuffle": True},
    ],
)
def test_they_are_the_first_that_a_run_writes(job, step):
    reader = job.csv(id=range(100), k=[n % 7 for n in range(100)], split_bytes=150)
    written = pa.concat_tables(shard_tables(job.through(reader, step, seed=3)))
    assert previewed([reader, step])[""].to_pylist() == written[:4].to_pylist()


def test_a_middle_step_or_a_part_of_an_unfinished_config(job):
    split = {"type": "split", "where": {"train": "id % 2 = 0", "eval": "otherwise"}}
    steps = [
        job.csv(id=range(9)),
        split,
        {"type": "derive", "columns": {"id": "-id"}},
        {"type": "filter"},
    ]
    assert {n: t["id"].to_pylist() for n, t in previewed(steps, "derive", 2).items()} == {
        "train": [0, -2],
        "eval": [-1, -3],
    }
    assert previewed(steps, "split.eval", 1)[""]["id"].to_pylist() == [1]
    for step, message in {"derve": "Did you mean 'derive'", "split.test": "no part 'test'"}.items():
        with pytest.raises(rm.ConfigError, match=message):
            previewed(steps, step)


@pytest.mark.parametrize("pack", [lambda text: text, gzip.compress])
def test_row_wise_steps_and_a_split_read_only_the_start(job, resize, monkeypatch, pack):
    resize(
        split=20_000,
        partition=20_000,
        text_block=4096,
        small_batch=1000,
        joined_batch_per_column=1000,
        query=1000,
    )
    Path("in.csv").write_bytes(pack("\n".join(["id", *map(str, range(200_000))]).encode()))
    read, rows = CsvSource.read, []
    monkeypatch.setattr(
        CsvSource, "read", lambda *given: (rows.append(len(b)) or b for b in read(*given))
    )
    split = {"type": "split", "fractions": {"train": 0.5, "eval": 0.5}}
    steps = [{"type": "read_csv", "path": "in.csv"}, {"type": "filter", "where": "id >= 10"}, split]
    assert len(previewed(steps, "split.eval")[""]) == 4 and 0 < sum(rows) < 30_000


@pytest.mark.slow
def test_the_command_imports_no_beam_and_leaves_nothing(job):
    files.write(job.folder, SAMPLES["criteo"]().files)
    words = [f"--set={key}={value}" for key, value in SAMPLES["criteo"]().params.items()]
    Path("tmp").mkdir()
    before = contents(job.folder)
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "TMPDIR": str(job.folder / "tmp")}
    done = command(
        "preview", "criteo", *words, "--set=output=out", "-n", 3, "--json", env=environment
    )
    assert [len(json.loads(line)) > 9 for line in done.stdout.splitlines()] == [True] * 3
    assert not re.search(r"\| +apache_beam", done.stderr)
    assert contents(job.folder) == before and not os.listdir("tmp") and not Path("out").exists()


def test_a_cell_cannot_command_the_terminal():
    lines = as_text(
        pa.table({"a": ["\x1b[2J\x9b", "x" * 99, "", None], "b": ["日本", "", "", "null"]})
    )
    assert lines.splitlines()[3:] == [
        f"{chr(34)}\\u001b[2J\\x9b{chr(34)}".ljust(42) + "日本",
        "x" * 39 + '…  ""',
        '""'.ljust(42) + '""',
        "null".ljust(42) + '"null"',
    ]
