"""`embed` and `classify` against NumPy on toy models, and against their libraries on real ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, softmax

import recordmill as rm
from recordmill.errors import ConfigError, DataError, RecordmillError
from tests.support import own_models, text_judges
from tests.support.library import Library
from tests.support.own_models import CLASSIFIER, EMBEDDER, TABLE
from tests.support.workbench import values

pytestmark = pytest.mark.slow
TEXTS = [
    *(" ".join(["The baker sold that kettle"] * n) + "." * n for n in range(1, 30)),
    "I loved every minute of it!",
    "  Ein schöner Tag, 很好 🙂\n",
    "What a dull, [SEP] dreadful film. " * 150,
]


@pytest.fixture
def texts(job):
    own_models.generate()
    return job.parquet(id=range(len(TEXTS)), text=TEXTS, question=TEXTS[::-1]) | {"name": "raw"}


def ids_of(texts):
    library = Library.of(Path(EMBEDDER, "tokenizer.json"))
    return [one.ids[:256] for one in library.encode(texts)]


def column(table, name="embedding"):
    return np.array(table[name].to_pylist())


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        (None, lambda rows: rows.mean(axis=0)),
        ("cls", lambda rows: rows[0]),
        ("max", lambda rows: rows.max(axis=0)),
        ("lasttoken", lambda rows: rows[-1]),
    ],
)
def test_pooling(job, texts, pooling, pool):
    import onnx

    table = onnx.numpy_helper.to_array(onnx.load(f"{EMBEDDER}/model.onnx").graph.initializer[0])
    step = {"type": "embed", "model": EMBEDDER, "pooling": pooling, "dimensions": 9, "prompt": "q:"}
    found = job.table(texts, step)
    wanted = np.array([pool(table[ids, :9]) for ids in ids_of([f"q:{text}" for text in TEXTS])])
    assert column(found) == pytest.approx(
        wanted / np.linalg.norm(wanted, axis=1)[:, None], abs=1e-5
    )
    assert any("only the start of 1 text" in warning for warning in job.summary.warnings)


@pytest.mark.parametrize(
    ("problem", "finish"),
    [
        (None, lambda logits: softmax(logits, axis=1)),
        ("multi_label_classification", expit),
        ("regression", lambda logits: logits),
    ],
)
def test_scores(job, texts, problem, finish):
    own_models.generate(problem_type=problem)
    found = job.table(texts, {"type": "classify", "model": CLASSIFIER, "label": "good"})
    logits = np.array([TABLE[ids].sum(axis=0) for ids in ids_of(TEXTS)])
    assert column(found, "score") == pytest.approx(finish(logits)[:, 2], abs=1e-5)


def test_both_are_served_without_the_models_folders(job, texts):
    steps = (
        {"type": "embed", "model": EMBEDDER},
        {"type": "classify", "model": CLASSIFIER, "label": 1},
    )
    out = job.through(texts, *steps, write={"serve_from": "raw"})
    for folder in (EMBEDDER, CLASSIFIER):
        shutil.rmtree(folder)
    serve = rm.load_transform(out)
    served = serve(pa.table({"id": [0, 1], "text": TEXTS[3:5], "question": ["", ""]}))
    for name in ("embedding", "score"):
        assert column(served, name) == pytest.approx(np.array(values(out, name)[3:5]), abs=1e-6)
    with pytest.raises(DataError, match="null"):
        serve({"id": 1, "text": None, "question": ""})


def test_the_models_files_are_in_the_fingerprint(job, texts):
    steps = texts, {"type": "classify", "model": CLASSIFIER, "label": 0}
    config = {"steps": [*steps, {"type": "write_parquet", "path": "out"}]}
    rm.run(config)
    assert rm.run(config).rows_read == 0
    Path(CLASSIFIER, "weights.bin").write_bytes((TABLE * 0).tobytes())
    rm.run(config, overwrite=True)
    assert values("out", "score") == pytest.approx([1 / 3] * len(TEXTS))


def test_a_null_text_is_a_bad_row(job, texts):
    reader, step = (
        job.parquet(id=[0, 1, 2], text=["a", None, ""]),
        {"type": "embed", "model": EMBEDDER},
    )
    with pytest.raises(DataError, match=r"in\.parquet.* 2.*null in 'text'"):
        job.through(reader, step)
    assert values(job.through(reader, step | {"max_bad_rows": 1})) == [0, 2]


def test_what_is_unclear_is_refused_with_its_setting(job, texts):
    with pytest.raises(ConfigError, match=r"label.*poor, fair, GOOD"):
        job.through(texts, {"type": "classify", "model": CLASSIFIER})
    with pytest.raises(RecordmillError, match="no classifier"):
        job.through(texts, {"type": "classify", "model": EMBEDDER, "label": 0})
    with pytest.raises(RecordmillError, match="onnxruntime-gpu"):
        job.through(texts, {"type": "embed", "model": EMBEDDER, "devices": "cuda:1"})
    modules = Path(EMBEDDER, "modules.json")
    modules.write_text(json.dumps([{"type": "Dense", "path": "dense"}]))
    with pytest.raises(RecordmillError, match="export the whole model"):
        job.through(texts, {"type": "embed", "model": EMBEDDER})
    modules.unlink()
    with pytest.raises(ConfigError, match="pooling"):
        job.through(texts, {"type": "embed", "model": EMBEDDER})
    Path(EMBEDDER, "model.onnx").unlink()
    with pytest.raises(ConfigError, match="export one"):
        job.through(texts, {"type": "embed", "model": EMBEDDER, "pooling": "mean"})


@pytest.mark.judged
def test_embeddings_agree_with_sentence_transformers(job, texts):
    found = job.table(texts, {"type": "embed", "model": "Xenova/all-MiniLM-L6-v2"})
    original = "sentence-transformers/all-MiniLM-L6-v2"
    wanted = text_judges.ask(text_judges.sentence_embeddings, original, TEXTS)
    assert np.abs(column(found) - wanted).max() < 1e-5


@pytest.mark.judged
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", {"label": "POSITIVE"}),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", {"text_pair": "question"}),
    ],
)
def test_scores_agree_with_transformers(job, texts, model, options):
    pairs = TEXTS[::-1] if "text_pair" in options else None
    wanted = text_judges.ask(text_judges.exported_scores, model, "real", TEXTS, pairs)
    found = job.table(texts, {"type": "classify", "model": "real", **options})
    label = options.get("label", "LABEL_0")
    assert column(found, "score") == pytest.approx([one[label] for one in wanted], abs=1e-5)
