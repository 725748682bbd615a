"""CSV to shuffled TFRecord shards, judged by TensorFlow."""

import json
import math
import shutil

import pytest

import recordmill
from tests.support.cluster import job_service
from tests.support.workbench import command, contents, manifest

DESIGN = """
params:
  day: null                 # null: required. Given as --set day=2026-01-31
seed: 7
steps:
  - type: read_csv
    path: logs/${day}/*.csv
    schema: {label: int64, zip: string}    # other columns are inferred
  - type: filter
    where: label is not null
  - type: split
    name: parts
    key: [user_id]
    fractions: {train: 0.9, eval: 0.1}
  - type: assign_shards
    input: parts.train      # default: the step above
    num_shards: 64
    shuffle: true
  - type: write_tfrecord
    path: out/${day}/train
    compression: gzip
  - type: write_tfrecord
    input: parts.eval
    path: out/${day}/eval
"""


def convert(source, out, *flags):
    done = command("convert", source, out, "--shuffle", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_taxi_trips(samples, expected, tmp_path, tf, dask):
    source, facts = samples / "csv/chicago_taxi.csv", expected["csv/chicago_taxi.csv"]
    out = tmp_path / "out"
    summary = convert(source, out, "--shards", 4, "--workers", 1)
    assert summary["status"] == "written"
    assert summary["outputs"] == [{"path": str(out), "rows": facts["rows"], "shards": 4}]
    shards = [list(tf.data.TFRecordDataset(str(p)).as_numpy_iterator()) for p in out.glob("part-*")]
    assert sorted(map(len, shards)) == [3750, 3750, 3751, 3751]
    rows = [tf.train.Example.FromString(r).features.feature for shard in shards for r in shard]
    for name, column in facts["columns"].items():
        present = [row[name] for row in rows if name in row]
        assert facts["rows"] - len(present) == column["nulls"]
        if column["kind"] == "int":
            assert sum(f.int64_list.value[0] for f in present) == column["sum"]
        elif column["kind"] == "float":
            assert math.isclose(
                sum(f.float_list.value[0] for f in present), column["sum"], rel_tol=1e-6
            )
        else:
            assert sum(len(f.bytes_list.value[0].decode()) for f in present) == column["chars"]

    convert(source, tmp_path / "two", "--shards", 4, "--workers", 2)
    convert(source, tmp_path / "dask", "--shards", 4, "--", *dask.flags)
    assert contents(out) == contents(tmp_path / "two") == contents(tmp_path / "dask")
    assert convert(source, out, "--shards", 4)["status"] == "up_to_date"
    convert(source, out, "--shards", 2, "--overwrite")
    assert len(list(out.glob("part-*"))) == len(list(out.glob("_index/*"))) == 2


def test_split_and_shuffle_give_the_same_bytes_on_every_runner(job, dask):
    for part in range(3):
        ids = range(part * 3000, (part + 1) * 3000)
        labels = [None if n % 10 == 0 else n % 2 for n in ids]
        users, zips = [n // 3 for n in ids], [f"{n % 999:05}" for n in ids]
        job.csv(f"logs/2026-01-31/{part}.csv", user_id=users, label=labels, zip=zips)
    (job.folder / "job.yaml").write_text(DESIGN)

    def written(**options):
        summary = recordmill.run("job.yaml", params={"day": "2026-01-31"}, **options)
        assert (summary.rows_read, summary.rows_filtered) == (9000, 900)
        assert sum(output.rows for output in summary.outputs) == 8100
        assert len(manifest("out/2026-01-31/train")["shards"]) == 64
        files = contents("out")
        shutil.rmtree("out")
        return files

    alone = written(workers=1)
    assert written(workers=2) == alone
    assert written(beam_options=dask.flags) == alone
    assert (
        written(beam_options=["--runner=DirectRunner", "--direct_running_mode=multi_threading"])
        == alone
    )
    with job_service() as flags:
        assert written(beam_options=flags) == alone


@pytest.mark.parametrize("on_dask", [False, True])
def test_many_splits_and_a_late_float_give_the_result_of_a_full_scan(job, dask, on_dask):
    lines = "".join(f"{n},{n}\n" for n in range(400_000))
    (job.folder / "in.csv").write_text(f"id,x\n{lines}400000,0.5\n")
    reader = {"type": "read_csv", "path": "in.csv", "split_bytes": 700_000}
    steps = reader, {"type": "assign_shards", "num_shards": 3, "shuffle": True}
    out = job.through(*steps, to="tfrecord", beam_options=dask.flags if on_dask else [])
    assert manifest(out)["schema"] == {"id": "int64", "x": "float32"}
    assert job.summary.rows_read == 400_001
    declared = reader | {"schema": {"id": "int64", "x": "float64"}}
    assert (
        manifest(job.through(declared, steps[1], to="tfrecord"))["shards"]
        == manifest(out)["shards"]
    )
