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
