import hashlib
import shutil

import pytest

from recordmill import CheckpointReader, DataError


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
