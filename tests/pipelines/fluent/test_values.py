"""The Python API: lazy values, mistakes that raise at the call, and functions given as values."""

import inspect
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recordmill as rm
from recordmill.pipelines.config.step_graph import STEP_TYPES
from recordmill.pipelines.fluent.stubs import stubs
from tests.support.cluster import ROOT
from tests.support.workbench import contents, manifest, values

TRIPS = ROOT / "examples/trips.csv"
HALVES = {"train": 0.5, "eval": 0.5}


def numbers(count=40):
    return rm.read_frame(pa.table({"id": range(count), "x": [n % 7 * 1.0 for n in range(count)]}))


def test_the_stubs_are_current_and_every_reader_is_exported():
    for path, text in stubs().items():
        assert path.read_text("utf-8") == text, "run `make docs`"
    readers = {name for name in STEP_TYPES if name.startswith("read_")}
    assert readers == {name for name in rm.__all__ if name.startswith("read_")}
    assert set(STEP_TYPES) - readers < set(dir(rm.Rows))


@pytest.mark.parametrize("policy", ["auto", "data", "hint", "off"])
def test_a_value_may_end_in_a_step_that_the_plan_moves(policy):
    rows = numbers(12).shard_hint() if policy == "hint" else numbers(12)
    share = rows.derive({"y": "x + 1"}).auto_shard(4, index=1, policy=policy)
    assert share.schema.names == ["id", "x", "y"]
    assert share.to_arrow()["id"].to_pylist() == ([*range(12)] if policy == "off" else [1, 5, 9])


def test_a_method_shows_its_options():
    method = numbers().sample
    assert list(inspect.signature(method).parameters)[:3] == ["fraction", "key", "where"]
    assert "fraction: The chance of being kept." in inspect.getdoc(method)
    assert "delimiter" in inspect.signature(rm.read_csv).parameters


@pytest.mark.judged
def test_a_type_checker_knows_the_methods(tmp_path):
    (tmp_path / "job.py").write_text(
        "import recordmill as rm\n"
        'rows = rm.read_csv("a.csv").filter("x > 0")\n'
        'rows.join(rows, key="k", how="left").write_parquet("out").run(workers=2).rows_read + 1\n'
        'rows.join(rows, how="sideways")\n'
        'rows.filtre("x")\n'
    )
    words = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "job.py"]
    lines = subprocess.run(words, capture_output=True, text=True, cwd=ROOT).stdout.splitlines()
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["4", "5"]


def test_values_do_not_change_and_nothing_runs_until_asked(job):
    columns = {"y": "x + 1"}
    rows = numbers()
    more = rows.derive(columns)
    columns["z"] = "x"
    unrun = more.filter("id < 3").write_parquet("out")
    assert rows.schema.names == ["id", "x"] and not (job.folder / "out").exists()
    assert more.head(2).to_pydict() == {"id": [0, 1], "x": [0.0, 1.0], "y": [1.0, 2.0]}
    assert more.head(0).schema == more.schema and pa.table(more).num_rows == 40
    assert unrun.run().outputs[0].rows == 3 and unrun.run().status == "up_to_date"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda rows: rows.filter("fair > 0"), "key 'where'.*fair"),
        (lambda rows: rows.sample(0.5, kee="id"), "Did you mean 'key'"),
        (lambda rows: rows.sample(0.5, "id"), "only `fraction`"),
        (lambda rows: rows.join(key="id"), "two steps"),
        (lambda rows: rows.write_tfrecord("out", compression="rar"), "compression"),
        (lambda rows: rows["x"], "use `select`"),
        (lambda rows: rows.split(HALVES)["test"], "no part 'test'"),
        (lambda rows: rows.split(HALVES).head(), r'rows\["train"\]'),
        (lambda rows: rows.mix(rows, weights=[1]), "each of the 2 inputs"),
        (lambda rows: rm.run(rows), "give a config, or the jobs"),
    ],
)
def test_a_mistake_raises_at_its_call(job, mistake, message):
    with pytest.raises(rm.ConfigError, match=message):
        mistake(numbers())


def test_a_leak_is_refused_with_the_line_of_the_call_to_mend(job):
    scaled = numbers().scale("x")
    line = inspect.currentframe().f_lineno - 1
    with pytest.raises(rm.ConfigError, match="fit_on_held_out") as refusal:
        scaled.split(HALVES).write_parquet("out")
    assert (refusal.value.file, refusal.value.line) == (__file__, line)


def test_parts_travel_together_and_several_jobs_commit_as_one(job):
    parts = numbers().split(HALVES, key="id").scale("x")
    train, held_out = parts["train"].to_arrow(), parts["eval"].to_arrow()
    assert parts.parts == ["train", "eval"] and abs(np.mean(train["x"])) < 1e-6
    summary = rm.run([parts.write_parquet("out"), parts["eval"].write_jsonl("eval")])
    assert summary.rows_read == 40 and len(summary.outputs) == 3
    assert values("out/eval", "x") == held_out["x"].to_pylist()
    failing = parts["eval"].check(min_rows=99).write_parquet("other")
    with pytest.raises(rm.DataError, match="fewer than"):
        (parts["train"].write_parquet("first") + failing).run()
    assert not contents("first")


def test_other_rows_are_given_as_values(job):
    rows = numbers()
    few = rows.filter("id < 4")
    assert rows.scale("x", method="min_max", fit_on=few).head(4)["x"].to_pylist()[-1] == 1
    assert rows.concat([few, few]).to_arrow().num_rows == 48
    mixed = rows.mix(few, weights={"all": 1, "few": 1}, source_column="from").to_arrow()
    assert sorted(mixed["from"].to_pylist()) == ["all"] * 4 + ["few"] * 4
    drawn = rows.negatives("id", from_=few).to_arrow()["negatives"].to_pylist()
    assert {value for (value,) in drawn} == {0, 1, 2, 3}


def test_a_text_that_looks_like_a_parameter_stays_text(job):
    rows = numbers().derive({"text": "'${HOME} $${x}'"})
    (job.folder / "job.yaml").write_text(rows.write_parquet("out").to_yaml())
    rm.run("job.yaml", inputs={"read_frame": numbers().to_arrow()})
    assert rows.head(1)["text"].to_pylist() == values("out", "text")[:1] == ["${HOME} $${x}"]


def test_a_frame_is_copied_and_a_stream_is_read_once():
    frame = pd.DataFrame({"id": [1, 2]})
    rows = rm.read_frame(frame, schema={"id": pa.int32()})
    frame.loc[0, "id"] = 9
    assert rows.to_arrow() == pa.table({"id": pa.array([1, 2], pa.int32())})
    streamed = rm.read_frame(pa.table({"id": [1, 2]}).to_reader())
    assert streamed.to_arrow() == streamed.head() == pa.table({"id": [1, 2]})


def test_all_rows_come_with_the_checks_of_a_run_and_their_true_types(job, resize):
    resize(type_sample=20, text_block=64)
    rows = rm.read_csv(job.csv(x=["1"] * 99 + ["0.5"])["path"])
    assert rows.schema.types == [pa.int64()] and rows.to_arrow()["x"][-1].as_py() == 0.5
    with pytest.raises(rm.DataError, match="fewer than"):
        rows.check(min_rows=101).to_arrow()


def test_lambdas_of_a_loop_keep_their_own_values_and_fits(job):
    rows, jobs = numbers(), []
    for shift in (0, 100):
        moved = rows.python(lambda b: {"x": b["x"].to_numpy() + shift})  # noqa: B023
        jobs.append(moved.scale("x").write_parquet(f"out{shift}"))
    rm.run(jobs)
    assert np.allclose(values("out0", "x"), values("out100", "x"), atol=1e-5)
    assert contents("out0") != contents("out100")


def test_code_and_captured_values_are_in_the_fingerprint(job):
    def status(function, **options):
        return numbers().python(function, **options).write_parquet("out").run(overwrite=True).status

    def adding(table):
        return lambda batch: {"x": batch["x"].to_numpy() + table[5000]}

    zeros, ones = np.zeros(10_000), np.zeros(10_000)
    ones[5000] = 1
    assert [status(adding(one)) for one in (zeros, zeros.copy(), ones)] == [
        "written",
        "up_to_date",
        "written",
    ]
    assert status(lambda batch: {"x": batch["x"].to_numpy() - ones[5000]}) == "written"

    def given(batch, table):
        return adding(table)(batch)

    statuses = [status(given, arguments={"table": one}) for one in (zeros, zeros.copy(), ones)]
    assert statuses == ["written", "up_to_date", "written"]


def test_what_cannot_travel_or_be_spelt_says_so(job):
    lock = threading.Lock()
    with pytest.raises(rm.ConfigError, match="cannot be sent to a worker"):
        numbers().python(lambda batch: lock and batch)
    rows = numbers().python(lambda batch: batch)
    with pytest.raises(rm.ConfigError, match="cannot hold <lambda>"):
        rows.write_parquet("out").to_yaml()
    with pytest.raises(rm.ConfigError, match="Move it to a module"):
        rows.write_parquet("out", serve_from="read_frame")
    rows.write_parquet("out").run()
    assert manifest("out")["provenance"]["resolved"]["steps"][1]["function"] == "(not stored)"


def test_a_lambda_runs_in_other_processes(job, dask):
    factor = 3
    rows = numbers().python(lambda batch: {"id": batch["id"].to_numpy() * factor})
    rows.write_parquet("out").run(beam_options=dask.flags)
    assert values("out") == list(range(0, 120, 3))


def test_a_notebook_shows_the_schema_and_first_rows_as_text(job, resize):
    rows = rm.read_frame(pa.table({"<b>": ["<script>x</script>"] * 9}))
    page = rows._repr_html_()
    assert page.count("&lt;script&gt;") == 5 and "<script" not in page and "<b>" not in page
    assert repr(rows) == "Rows(<b>: string)" and "string" in page
    resize(shown_input=0)
    assert "head()" in rows.sort("<b>")._repr_html_() and "head()" not in rows._repr_html_()
    assert "exchange" in rows.sort("<b>").explain()


def test_sql_takes_one_value_or_several(job):
    left, right = (rm.read_frame(pa.table({"id": ids})) for ids in ([1, 2, 3], [2, 3, 4]))
    both = left.sql("from input join input_2 using (id) order by id", right)
    both.sql("select id * 2 as id from input").select("id").write_parquet("out").run()
    assert values("out") == [4, 6]
