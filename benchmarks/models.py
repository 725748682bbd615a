"""`embed` beside Daft and a script, and `deduplicate_semantic` on a million vectors."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import kept
from benchmarks.measure import OUT, ROOT, in_turns, inside, steps
from benchmarks.results import Result, versus

DAFT_PYTHON = ROOT / ".venv/daft/bin/python"
MODEL, TEXTS, WIDTH, PLANTED = "Xenova/all-MiniLM-L6-v2", 4000, 384, 10_000


@kept(".parquet")
def mixed_texts(path, count):
    """Words of Python's own help texts. Half have under 30 words, and a tenth over 100."""
    from pydoc_data.topics import topics

    draw, words = random.Random(0), " ".join(topics.values()).split()
    words = [word for word in words if word.isalpha()]
    runs = (
        (draw.randrange(len(words) - 300), draw.lognormvariate(3.4, 0.95)) for _ in range(count)
    )
    texts = [" ".join(words[start : start + 2 + int(size)]) for start, size in runs]
    pq.write_table(pa.table({"text": texts}), path)


@kept(".parquet")
def vectors(path, count):
    """With no clusters, which is hardest. The last are near the first, at cosines of 0.951 to 1."""
    rng, schema = (
        np.random.default_rng(0),
        pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32(), WIDTH)}),
    )
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, count, PLANTED):
            block = _unit(rng.standard_normal((PLANTED, WIDTH), np.float32))
            if start == 0:
                first = block
            if start + PLANTED == count:
                cosines = rng.uniform(0.951, 1, (PLANTED, 1)).astype(np.float32)
                across = _unit(block - first * (block * first).sum(axis=1, keepdims=True))
                block = cosines * first + np.sqrt(1 - cosines**2) * across
            column = pa.FixedSizeListArray.from_arrays(block.ravel(), WIDTH)
            writer.write_table(pa.table([np.arange(start, start + PLANTED), column], schema=schema))


def _unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _embeddings():
    table = pq.read_table(sorted(OUT.glob("[!_]*.parquet")))
    return dict(zip(table["text"].to_pylist(), table["embedding"].to_pylist(), strict=True))


def embed():
    from huggingface_hub import snapshot_download

    folder, source = snapshot_download(MODEL, ignore_patterns="onnx/model_*"), mixed_texts(TEXTS)
    step = {
        "type": "embed",
        "model": folder,
        "pooling": "mean",
        "normalize": True,
        "max_length": 256,
    }
    jobs = [
        steps({"type": "read_parquet", "path": source}, step, to="parquet"),
        *(
            inside("model_peers.py", peer, folder, source, OUT, python=DAFT_PYTHON)
            for peer in ("daft_class", "sorted_script")
        ),
    ]
    ours, daft, script = in_turns(*(_Checked(job) for job in jobs))
    for what, theirs, peer in [
        (f"`embed`, {TEXTS:,} texts of mixed lengths", daft, "a Daft class function"),
        ("The same", script, "a script that sorts by length"),
    ]:
        yield versus(what, ours.cpu, theirs.cpu, peer, unit="CPU s")


class _Checked:
    """A job that must give the vectors that the first gave."""

    first = None

    def __init__(self, job):
        self.job = job

    def run(self):
        cost, found = self.job.run(), _embeddings()
        first = _Checked.first = _Checked.first or found
        assert np.allclose([found[text] for text in first], list(first.values()), atol=1e-5)
        return cost


def semantic_duplicates():
    for count in (250_000, 1_000_000):
        reader = {"type": "read_parquet", "path": vectors(count)}
        cost = steps(
            reader,
            {"type": "deduplicate_semantic"},
            {"type": "select", "columns": "id"},
            to="parquet",
        ).run()
        ids = pq.read_table(sorted(OUT.glob("part-*")))["id"].to_numpy()
        others = (ids < count - PLANTED).sum()
        assert others == count - PLANTED
        found = 1 - (len(ids) - others) / PLANTED
        figures = f"{cost.cpu:.0f} CPU s, {cost.megabytes:.0f} MB, {found:.1%} of the pairs"
        yield Result(f"`deduplicate_semantic`, {count:,} vectors of {WIDTH}", figures)


CASES = [embed, semantic_duplicates]
