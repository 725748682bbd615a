import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from recordmill.loaders.arrays import Ragged
from recordmill.loaders.torchrec import keyed_jagged


@given(
    rows=st.lists(st.none() | st.lists(st.none() | st.integers(1, 9), max_size=5), max_size=6),
    length=st.none() | st.integers(0, 6),
    side=st.sampled_from(["left", "right"]),
)
def test_padding_and_cutting_are_on_one_side(rows, length, side):
    matrix = Ragged(pa.array([[7], *rows], pa.list_(pa.int32()))[1:]).padded(-1, length, side)
    rows = [row or [] for row in rows]
    width = max(map(len, rows), default=0) if length is None else length
    way = 1 if side == "right" else -1
    assert matrix.tolist() == [(row[::way] + [None] * width)[:width][::way] for row in rows]
    assert matrix.shape == (len(rows), width) and matrix.dtype == np.int32


@pytest.mark.parametrize("options", [{"side": "both"}, {"length": -1}])
def test_bad_padding(options):
    with pytest.raises(ConfigError):
        Ragged(pa.array([[1]])).padded(**options)


@pytest.mark.judged
@pytest.mark.parametrize("loader", ["numpy", "arrow", "torch"])
def test_torchrec_finds_each_rows_ids(job, loader):
    import torch
    import torchrec

    from recordmill.loaders.pytorch import TorchDataset

    pairs = pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int32(), 2))
    out = job.through(job.parquet(seen=[[4, 5], None, [6]], user=[7, 8, 9], pair=pairs))
    data = recordmill.open_dataset(out)
    batches = TorchDataset(data, 3) if loader == "torch" else data.batches(3, output=loader)
    features = keyed_jagged(next(iter(batches)), ["user", "seen", "pair"])
    assert {key: [row.tolist() for row in features[key].to_dense()] for key in features.keys()} == {  # noqa: SIM118
        "user": [[7], [8], [9]],
        "seen": [[4, 5], [], [6]],
        "pair": [[1, 2], [3, 4], [5, 6]],
    }
    table = torchrec.EmbeddingBagConfig(
        name="t", embedding_dim=4, num_embeddings=10, feature_names=["seen"]
    )
    bags = torchrec.EmbeddingBagCollection([table])
    weights = bags.embedding_bags["t"].weight
    assert torch.allclose(bags(features)["seen"][0], weights[4] + weights[5])


@pytest.mark.judged
def test_only_ids_are_taken():
    batch = pa.record_batch(
        {"a": [1, None], "text": ["a", "b"], "x": [[0.5], []], "gap": [[None], [1]]}
    )
    assert keyed_jagged(batch, "a").lengths().tolist() == [1, 0]
    for name, message in [("text", "integer ids"), ("x", "integer ids"), ("gap", "holds a null")]:
        with pytest.raises(DataError, match=f"column '{name}'.*{message}"):
            keyed_jagged(batch, [name])
    with pytest.raises(ConfigError, match="no column 'txt'. Did you mean 'text'"):
        keyed_jagged(batch, ["txt"])
