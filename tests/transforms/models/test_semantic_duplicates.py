"""`deduplicate_semantic` against brute force."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill.errors import ConfigError, DataError
from tests.support.workbench import contents, values

STEP = {"type": "deduplicate_semantic"}


def highest_cosines(vectors):
    """Of each with an earlier one."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    blocks = (np.tril(unit[n : n + 1000] @ unit.T, n - 1) for n in range(0, len(unit), 1000))
    return np.concatenate([block.max(axis=1) for block in blocks])


def reader_of(job, vectors):
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return job.parquet(id=range(len(vectors)), embedding=lists)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    rows=st.lists(st.none() | st.lists(st.integers(-2, 2), min_size=3, max_size=3), min_size=1),
    similarity=st.sampled_from([0.61, 0.93, 1]),
)
def test_a_small_input_is_exact(job, rows, similarity):
    usable = [n for n, row in enumerate(rows) if row and any(row)]
    highest = highest_cosines(np.array([rows[n] for n in usable], float)) if usable else []
    gone = {n for n, cosine in zip(usable, highest, strict=True) if cosine >= similarity - 1e-9}
    reader = job.parquet(id=range(len(rows)), embedding=pa.array(rows, pa.list_(pa.int64())))
    kept = values(job.through(reader, STEP | {"similarity": similarity}))
    assert kept == [n for n in range(len(rows)) if n not in gone]


@pytest.mark.slow
def test_clusters_find_planted_pairs_and_nothing_else(job):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((24_000, 96), np.float32)
    noise = rng.standard_normal((3000, 96), np.float32) * rng.uniform(0.2, 0.4, (3000, 1))
    vectors[:3000] = vectors[3000:6000] + noise
    vectors[6000:9000] = vectors[9000]
    rng.shuffle(vectors)
    highest, reader = highest_cosines(vectors), reader_of(job, vectors)
    one, two = (job.through(reader, STEP, workers=workers) for workers in (1, 2))
    gone = np.setdiff1d(np.arange(len(vectors)), values(one))
    assert highest[gone].min() > 0.95 - 1e-4
    assert (highest[gone] > 0.9999).sum() == 3000
    assert len(gone) - 3000 >= 0.95 * ((highest >= 0.95).sum() - 3000) > 1000
    assert contents(one).keys() == contents(two).keys() and values(one) == values(two)


@pytest.mark.judged
def test_paraphrases_of_a_real_model(job):
    things = "ladder lantern window engine barrel compass blanket kettle violin bicycle".split()
    first = [f"How do I repair a broken {thing}?" for thing in things]
    again = [f"How can I repair a broken {thing}?" for thing in things]
    embed = {"type": "embed", "model": "Xenova/all-MiniLM-L6-v2"}
    assert values(job.through(job.csv(text=first + again), embed, STEP), "text") == first


def test_vectors_of_two_models_and_texts_are_refused(job):
    with pytest.raises(DataError, match="lists of 2 and of 3"):
        job.through(job.parquet(embedding=[[1.0, 2], [1, 2, 3]]), STEP)
    with pytest.raises(ConfigError, match="`embed` makes one"):
        job.through(job.parquet(embedding=["a"]), STEP)
