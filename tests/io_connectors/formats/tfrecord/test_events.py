import collections
import json
import subprocess

import pyarrow as pa
import pytest

from recordmill import DataError, DirectoryLoader
from recordmill.io_connectors import EventsSource
from recordmill.io_connectors.formats.tfrecord import framing
from recordmill.io_connectors.formats.tfrecord.events import SCHEMA, parse_event
from recordmill.loaders.events import EventLoader, is_event_file
from tests.support.contract import SourceContract
from tests.support.helpers import Recorder, read_table
from tests.support.workbench import BIN, command

SAMPLE = "events/events.out.tfevents.test"


def framed(*payloads):
    return b"".join(framing.frame(pa.array(payloads)).to_pylist())


def event(tf, step, **value):
    summary = {"value": [{"tag": "loss", **(value or {"simple_value": step / 2})}]}
    return tf.compat.v1.Event(wall_time=1.5, step=step, summary=summary).SerializeToString()


def example(tf, step):
    features = {"feature": {"step": {"int64_list": {"value": [step]}}}}
    return tf.train.Example(features=features).SerializeToString()


def test_the_sample(samples, expected):
    facts, rows = expected[SAMPLE], read_table(EventsSource(path=samples / SAMPLE))
    totals = rows.group_by("tag").aggregate([("value", "sum"), ("step", "max"), ("step", "count")])
    assert len(totals) == len(facts["tags"])
    for found in totals.to_pylist():
        known = facts["tags"][found["tag"]]
        assert (found["step_count"], found["step_max"]) == (known["count"], known["max_step"])
        assert found["value_sum"] == pytest.approx(known["sum"])
    events = list(DirectoryLoader(samples / "events", EventLoader, is_event_file).load())
    assert collections.Counter(event.kind for event in events) == facts["event_kinds"]
    assert sum(event.step for event in events) == facts["step_sum"]
    shown = json.loads(command("inspect", samples / SAMPLE, "--json").stdout)
    assert (shown["format"], shown["rows"]) == ("events", len(rows))


def test_what_tensorflow_writes(tf, tmp_path):
    writer = tf.summary.create_file_writer(str(tmp_path / "train"))
    with writer.as_default():
        tf.summary.write("loss", 0.25, step=3)
        tf.summary.write("count", tf.constant(-7, tf.int64), step=4)
        tf.summary.write("note", "text", step=4)
        tf.summary.write("weights", [1.0, 2.0], step=4)
    writer.close()
    (tmp_path / "config.json").write_text("{}")
    rows = map(json.loads, command("cat", tmp_path).stdout.splitlines())
    assert [(r["step"], r["tag"], r["value"]) for r in rows] == [
        (3, "loss", 0.25),
        (4, "count", -7),
    ]


def test_tensors_without_raw_content(tf):
    for kind in ("float16", "bfloat16", "float32", "float64", "int8", "int32", "int64", "bool"):
        for number in (False, True) if kind == "bool" else (0, -3):
            tensor = tf.make_tensor_proto(number, kind)
            assert parse_event(event(tf, 1, tensor=tensor)).scalars == (("loss", number),)
    placeholder = {"tensor": {"dtype": 1}, "metadata": {"plugin_data": {"plugin_name": "hparams"}}}
    assert parse_event(event(tf, 1, **placeholder)).scalars == ()


def test_bad_records(tf, tmp_path):
    path, context = tmp_path / "log", Recorder()
    path.write_bytes(framed(event(tf, 1), example(tf, 2), event(tf, 3), event(tf, 4))[:-3])
    rows = read_table(EventsSource(path=path, split_bytes=10), context)
    assert rows["step"].to_pylist() == [1, 3]
    assert [error.record for error in context.rejects] == [2, 4]
    with pytest.raises(DataError, match="not a TensorBoard event"):
        list(EventLoader(path).load())


@pytest.mark.parametrize(("name", "make"), [("events.out.tfevents", event), ("part", example)])
def test_cat_follows_a_half_written_record_and_the_next_file(tf, tmp_path, name, make):
    first, content = tmp_path / f"{name}.1", framed(make(tf, 1), make(tf, 2))
    first.write_bytes(content[:-5])
    words = [BIN / "recordmill", "cat", "--follow", "-n", "3", tmp_path]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = [process.stdout.readline()]
            with first.open("ab") as stream:
                stream.write(content[-5:])
            (tmp_path / f"{name}.2").write_bytes(framed(make(tf, 3)))
            assert process.wait(20) == 0
            lines += process.stdout.readlines()
        finally:
            process.kill()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3]


def test_cat_follow_reports_damage_after_the_sound_rows(tf, tmp_path):
    (tmp_path / "part").write_bytes(framed(example(tf, 1), example(tf, 2))[:-4] + b"oops")
    done = command("cat", "--follow", tmp_path / "part")
    assert (done.returncode, json.loads(done.stdout)) == (1, {"step": 1})
    assert "checksum" in done.stderr


class TestSource(SourceContract):
    @pytest.fixture
    def stored(self, tf, tmp_path):
        path, steps = tmp_path / "events.out.tfevents.1", range(-2, 6)
        path.write_bytes(framed(*(event(tf, step) for step in steps)))
        same = {"file": str(path), "wall_time": 1.5, "tag": "loss"}
        return pa.Table.from_pylist([same | {"step": s, "value": s / 2} for s in steps], SCHEMA)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: EventsSource(path=tmp_path, **options)

    def test_in_a_job(self, stored, job, tmp_path):
        step = {"type": "read_events", "path": str(tmp_path / "*tfevents*")}
        assert job.table(step).to_pylist() == stored.to_pylist()
