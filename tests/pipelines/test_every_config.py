"""Every ready-made config, example and config in the docs runs, and the reference is current."""

import json
import re
import shutil
import subprocess
import sys

import jsonschema
import PIL.Image
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import recordmill
from examples import make_samples
from recordmill.io_connectors import JsonlSink, TFRecordSink
from recordmill.pipelines.config.document import parse_document
from recordmill.pipelines.config.loading import ready_made
from recordmill.pipelines.config.reference import step_reference
from tests.cluster import ROOT, job_service
from tests.helpers import write_table
from tests.lasting.test_daily_clicks import click_logs
from tests.relations.test_movielens import as_csv
from tests.text.test_jobs import pretrain_inputs
from tests.workbench import command, contents, manifest, values

TRIPS = ROOT / "examples/trips.csv"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DOCUMENTED = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search("^steps:", block, re.MULTILINE)
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Made-up input for each ready-made config and each reader, as its parameters."""
    import deltalake

    folder = tmp_path_factory.mktemp("inputs")
    trips = pyarrow.csv.read_csv(TRIPS)
    write_table(TFRecordSink(path=folder / "records"), trips, shards=2)
    write_table(JsonlSink(path=folder / "lines"), trips)
    pyarrow.parquet.write_table(trips, folder / "trips.parquet")
    days = trips.select(["user_id", "fare"]).append_column(
        "ds", pa.array(["2026-01-31", "2026-02-01"] * 200)
    )
    deltalake.write_deltalake(folder / "delta", days, partition_by="ds")
    names = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    clicks = [[n % 2, *[n % 7 or ""] * 13, *[f"{n % 11:08x}"] * 26] for n in range(200)]
    (folder / "clicks").write_text(
        "".join(",".join(map(str, row)) + "\n" for row in [names, *clicks])
    )
    (folder / "pairs").write_text(
        'Quality\t#1 String\t#2 String\n1\t"Hi\tHello there\n0\tYes\tNo\n'
    )
    for name, size in {
        "cifar": 3 * 3073,
        "cifar100": 3 * 3074,
        "images": 16 + 2 * 784,
        "labels": 8 + 2,
    }.items():
        (folder / name).write_bytes(bytes(n % 10 for n in range(size)))
    for number, name in enumerate(["train/cat/a", "train/dog/b", "val/dog/c"]):
        (folder / "pictures" / name).parent.mkdir(parents=True)
        PIL.Image.new("L", (4 + number, 4)).save(folder / "pictures" / f"{name}.png")
    simple = {"csv_to_tfrecord": TRIPS, "read_csv": TRIPS, "criteo": "clicks", "glue": "pairs"}
    simple |= {"cifar10": "cifar", "read_fixed_length": "cifar100", "read_parquet": "trips.parquet"}
    simple |= {"image_folder": "pictures", "read_files": "pictures", "read_jsonl": "lines"}
    simple |= {"tfrecord_to_csv": "records", "read_tfrecord": "records"}
    return {name: {"input": folder / path} for name, path in simple.items()} | {
        "pretrain": pretrain_inputs(samples := make_samples.make(folder / "samples")),
        "pretrain_packed": pretrain_inputs(samples),
        "chat_sft": {"input": samples / "chats.json"},
        "image_captions": {"input": samples / "pictures"},
        "movielens": {"input": ROOT / "examples/movielens"},
        "movielens_csv": {"input": as_csv(folder / "movielens")},
        "daily_clicks": {"input": click_logs(folder / "logs", 2), "day": "2026-03-02"},
        "mnist": {"images": folder / "images", "labels": folder / "labels"},
        "reshard": {"input": folder / "records", "shards": 3, "shuffle": True},
        "daily_table": {"table": folder / "delta", "day": "2026-01-31"},
    }


@pytest.fixture(scope="module")
def portable():
    with job_service() as flags:
        yield flags


@pytest.mark.parametrize("name", ready_made())
def test_ready_made_configs_give_the_same_bytes_on_every_runner(job, inputs, dask, portable, name):
    results = []
    for flags in ([], dask.flags, portable):
        summary = recordmill.run(name, inputs[name] | {"output": "out"}, beam_options=flags)
        results.append((summary.rows_read, summary.outputs, contents("out")))
        shutil.rmtree("out")
    assert results[0][0] > 0 and results[0] == results[1] == results[2]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_configs_in_the_docs(job, inputs, name):
    (job.folder / "job.yaml").write_text(DOCUMENTED[name])
    reader = re.search(r"read_\w+", DOCUMENTED[name])[0]
    summary = recordmill.run("job.yaml", inputs[reader] | {"output": "out"})
    assert summary.outputs[0].rows > 0


def test_the_json_schema_accepts_every_config_and_catches_slips():
    validator = jsonschema.Draft202012Validator(json.loads(command("schema").stdout))
    texts = [*(file.read_text() for file in ready_made().values()), *DOCUMENTED.values()]
    for text in [*texts, (ROOT / "examples/custom_connectors.yaml").read_text()]:
        validator.validate(parse_document(text.encode()).content)
    slips = [{"type": "filtr"}, {"type": "filter"}, {"type": "limit", "rows": 1, "row": 1}]
    assert not any(validator.is_valid({"steps": [step]}) for step in slips)


def test_the_step_reference_is_current():
    assert (ROOT / "docs/steps.md").read_text() == step_reference(), "run `make docs`"


def test_the_beam_example(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples/beam_pipeline.py", TRIPS, tmp_path], check=True
    )
    rows = pyarrow.csv.read_csv(TRIPS).to_pylist()
    assert manifest(tmp_path)["rows"] == sum(bool(row["fare"] and row["miles"]) for row in rows)


def test_the_custom_connectors_example(tmp_path):
    flags = ["--set", f"output={tmp_path}/total"]
    done = command("run", "custom_connectors.yaml", *flags, cwd=ROOT / "examples")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "total").read_text() == f"{sum(range(0, 2500, 2))}\n"


def test_the_example_of_a_step(tmp_path):
    done = command("run", "custom_step.yaml", "--set", f"output={tmp_path}", cwd=ROOT / "examples")
    assert done.returncode == 0, done.stderr
    trips = sorted(pyarrow.csv.read_csv(TRIPS).to_pylist(), key=lambda row: row["started"])
    latest = {row["user_id"]: row["trip_id"] for row in trips}
    assert sorted(values(tmp_path, "trip_id")) == sorted(latest.values())
    shown = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/writing-a-step.md").read_text())[1]
    assert shown in (ROOT / "examples/my_steps.py").read_text()
