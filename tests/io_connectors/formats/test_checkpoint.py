import hashlib
import json
import shutil

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

from recordmill import CheckpointReader, ConfigError, Context, DataError
from recordmill.io_connectors import CheckpointSource, storage
from tests.support.contract import SourceContract
from tests.support.helpers import read_table
from tests.support.workbench import command

TABLE = np.arange(60, dtype="float32").reshape(20, 3)


def save(tf, folder, tensor):
    prefix = str(folder / "m")
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["t"], shape_and_slices=[""], tensors=[tensor])
    return prefix


def test_samples(samples, expected):
    checkpoints = {k: v for k, v in expected.items() if v["format"] == "tf_checkpoint"}
    assert len(checkpoints) >= 4
    for path, facts in checkpoints.items():
        reader = CheckpointReader((samples / path).parent)
        assert len(reader.variable_shapes) == facts["tensor_count"]
        for name, known in facts["tensors"].items():
            tensor = reader.get_tensor(name)
            assert list(tensor.shape) == known["shape"]
            assert reader.variable_dtypes[name] == known["dtype"]
            if known["dtype"] != "string":
                assert hashlib.sha256(tensor.tobytes()).hexdigest() == known["sha256"]


def test_pieces_and_damage(samples, tmp_path):
    folder = shutil.copytree(
        samples / "checkpoint/partitioned", tmp_path / "c", copy_function=shutil.copyfile
    )
    reader = CheckpointReader(folder)
    assert reader.variable_shapes == {n: reader.get_tensor(n).shape for n in reader.variable_shapes}
    (folder / "model.data-00000-of-00001").write_bytes(b"\xff" * 232)
    with pytest.raises(DataError, match="checksum"):
        list(map(reader.get_tensor, reader.variable_shapes))


def test_what_tensorflow_writes(tf, tmp_path):
    kinds = "float16 bfloat16 float32 float64 complex64 complex128 bool int8 int16 int32 int64"
    kinds += " uint8 uint16 uint32 uint64"
    tensors = {kind: tf.cast([[0.0, 1.0], [2.0, 99.0]], kind) for kind in kinds.split()}
    tensors["string"] = tf.constant([b"ab", b"", b"c" * 300])
    prefix, slices = str(tmp_path / "m"), [""] * len(tensors)
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=[*tensors], shape_and_slices=slices, tensors=[*tensors.values()]
    )
    for name, tensor in tensors.items():
        found = CheckpointReader(prefix).get_tensor(name)
        assert (found.dtype, found.tolist()) == (tensor.numpy().dtype, tensor.numpy().tolist())


def test_narrow_and_quantized_types(tf, tmp_path):
    from tensorflow.core.framework import types_pb2

    kinds = [tf.as_dtype(number) for number in types_pb2.DataType.values() if 0 < number < 100]
    saved = set()
    for kind in (kind for kind in kinds if kind.is_quantized or hasattr(ml_dtypes, kind.name)):
        values = np.array([[0, 1, 1], [1, 0, -1 if "u" not in kind.name[:2] else 3]])
        values = values.astype(kind.name.removeprefix("q"))
        prefix = save(tf, tmp_path, tf.constant(values.view(kind.as_numpy_dtype), kind))
        saved.add(kind.name)
        found = CheckpointReader(prefix).get_tensor("t")
        assert (found.dtype, found.tolist()) == (values.dtype, values.tolist())
        rows = read_table(CheckpointSource(path=prefix, tensor="t", split_bytes=1))
        assert rows["value"].to_pylist() == values.tolist()
    assert saved >= {"bfloat16", "float8_e5m2", "float8_e4m3fn", "int4", "uint4", "qint8"}


def test_a_saved_model(tf, tmp_path):
    model = tf.Module()
    model.table = tf.Variable(TABLE)
    tf.saved_model.save(model, str(tmp_path))
    name = "table/.ATTRIBUTES/VARIABLE_VALUE"
    assert CheckpointReader(tmp_path).get_tensor(name).tolist() == TABLE.tolist()
    assert f'"{name}": float32 [20, 3]' in command("inspect", tmp_path).stdout
    shown = command("cat", tmp_path, "-n", 1, "-O", f"tensor={name}").stdout
    assert json.loads(shown) == {"row": 0, "value": [0, 1, 2]}
    refused = command("cat", tmp_path / "variables/variables")
    assert refused.returncode == 2 and "-O tensor=NAME" in refused.stderr


def test_the_partitioned_sample(samples):
    folder = samples / "checkpoint/partitioned"
    for name, known in json.loads((folder / "expected.json").read_text())["tensors"].items():
        tensor = CheckpointReader(folder).get_tensor(name)
        assert (tensor.dtype, tensor.tolist()) == (known["dtype"], known["values"])
        for size in (1, 40, 90, 1000):
            rows = read_table(CheckpointSource(path=folder, tensor=name, split_bytes=size))
            assert rows["value"].to_pylist() == known["values"]


@pytest.mark.parametrize(
    ("values", "rows"),
    [
        (np.float64(2.5), [2.5]),
        ([True, False], [True, False]),
        ([[b"a", b""]], [[b"a", b""]]),
        ([[[1, 2], [3, 4]]], [[1, 2, 3, 4]]),
        (np.zeros((0, 2)), []),
    ],
)
def test_other_shapes_as_rows(tf, tmp_path, values, rows):
    source = CheckpointSource(path=save(tf, tmp_path, tf.constant(values)), tensor="t")
    assert read_table(source)["value"].to_pylist() == rows


class TestSource(SourceContract):
    @pytest.fixture
    def stored(self):
        values = pa.array(TABLE.tolist(), pa.list_(pa.float32(), 3))
        return pa.table({"row": range(20), "value": values})

    @pytest.fixture
    def make_source(self, tf, tmp_path):
        prefix = save(tf, tmp_path, TABLE)
        return lambda **options: CheckpointSource(**{"path": prefix, "tensor": "t"} | options)

    def test_in_a_job(self, make_source, stored, job):
        step = {"type": "read_checkpoint"} | make_source(split_bytes=60).model_dump()
        assert job.table(step).to_pylist() == stored.to_pylist()

    def test_a_later_split_reads_only_its_range(self, make_source, monkeypatch):
        source, read, ranges = make_source(split_bytes=60), storage.read_bytes, []
        plan = source.plan()
        monkeypatch.setattr(storage, "read_bytes", lambda *a: ranges.append(a[1:]) or read(*a))
        list(source.read(plan.splits[2], plan.schema, Context()))
        assert list(filter(None, ranges)) == [(120, 180)]

    def test_damage_in_the_last_split(self, make_source, tmp_path):
        (tmp_path / "m.data-00000-of-00001").write_bytes(TABLE.tobytes()[:-1] + b"\0")
        with pytest.raises(DataError, match="checksum"):
            read_table(make_source(split_bytes=60))

    def test_an_unknown_tensor(self, make_source):
        with pytest.raises(ConfigError, match="no tensor 'u'"):
            make_source(tensor="u").plan()
