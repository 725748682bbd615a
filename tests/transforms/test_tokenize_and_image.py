import functools
import io
import json
import shutil
from pathlib import Path

import huggingface_hub
import PIL.Image
import pyarrow as pa
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from recordmill.transforms.batch_tokenizer import BatchTokenizer
from tests.workbench import shard_tables

BERT = "google-bert/bert-base-uncased"
TEXTS = ["Hello, World!", "", "one two three four five six", "one two three four five six seven"]


@pytest.mark.parametrize("pad", [True, False])
@pytest.mark.parametrize("pair", [False, True])
def test_tokenize_agrees_with_the_library(job, pad, pair):
    shutil.copy(huggingface_hub.hf_hub_download(BERT, "tokenizer.json"), job.folder / "local.json")
    step = {"type": "tokenize", "tokenizer": BERT if pad else "local.json", "text": "a", "pad": pad}
    step |= {"max_length": 8, "text_pair": "b" if pair else None}
    rows = job.table(job.parquet(a=TEXTS, b=["yes"] * 4), step).to_pylist()
    library = tokenizers.Tokenizer.from_pretrained(BERT).compile()
    padding = tokenizers.Padding(length=8) if pad else None
    for row, text in zip(rows, TEXTS, strict=True):
        texts = (text, "yes") if pair else text
        wanted = library.encode(texts, padding=padding, truncation=tokenizers.Truncation(8))
        found = row["input_ids"], row["input_mask"], row["segment_ids"]
        assert found == (wanted.ids, wanted.attention_mask, wanted.type_ids)
    assert job.summary.warnings == [
        f"step 'tokenize' truncated {2 if pair else 1} row(s) to 8 tokens."
    ]


@functools.cache
def both_tokenizers(model, added):
    saved = json.loads(Path(huggingface_hub.hf_hub_download(model, "tokenizer.json")).read_text())
    token = saved["added_tokens"][0] | {"id": len(saved["model"]["vocab"]), "content": added}
    saved["added_tokens"].append(token | {"normalized": True, "special": False})
    text = json.dumps(saved)
    return BatchTokenizer(text.encode()), tokenizers.Tokenizer.from_str(text).compile()


WORDS = st.sampled_from(["[SEP]", "[sep]", "CAFE", "cafe", "Café", "CoViD", "a\tb", "\x7f", "中文"])
SENTENCES = st.lists(
    WORDS | st.text(st.characters(min_codepoint=32, max_codepoint=126)), max_size=4
).map(" ".join)


@pytest.mark.parametrize(
    ("model", "added"),
    [(BERT, "Covid"), (BERT, "café"), ("google-bert/bert-base-cased", "CoViD")],
)
@given(pairs=st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=6))
def test_the_shortcut_for_ascii_rows_changes_no_token(model, added, pairs):
    ours, library = both_tokenizers(model, added)
    columns = [pa.array(texts) for texts in zip(*pairs, strict=True)]
    assert ours.encode(columns, None) == library.encode_batch(pairs)


def test_tokenize_refusals(job):
    step = {"type": "tokenize", "tokenizer": BERT, "text": "a"}
    with pytest.raises(DataError, match="column 'a'.*null text"):
        job.table(job.parquet(a=["x", None]), step)
    with pytest.raises(ConfigError, match="no such tokenizer.json"):
        job.table(job.parquet(a=["x"]), step | {"tokenizer": "./missing.json"})
    for content in (b'{"model": 1}', b"\xff"):
        (job.folder / "other.json").write_bytes(content)
        with pytest.raises(ConfigError, match="not a tokenizer.json that can be used"):
            job.table(job.parquet(a=["x"]), step | {"tokenizer": "other.json"})


def picture(mode, format, size=(40, 20)):
    saved = io.BytesIO()
    PIL.Image.new(mode, size).save(saved, format)
    return saved.getvalue()


PICTURES = [
    picture("RGB", "JPEG"),
    picture("L", "PNG"),
    picture("CMYK", "JPEG"),
    picture("RGBA", "PNG"),
]


def facts(table):
    return [(r["format"], r["height"], r["width"], r["channels"]) for r in table.to_pylist()]


def test_image_reports_the_truth_and_keeps_the_bytes(job):
    table = job.table(job.parquet(content=PICTURES), {"type": "image"})
    assert facts(table) == [
        ("jpeg", 20, 40, 3),
        ("png", 20, 40, 1),
        ("jpeg", 20, 40, 4),
        ("png", 20, 40, 4),
    ]
    assert table["content"].to_pylist() == PICTURES


@pytest.mark.parametrize(("resize", "shape"), [([8, 6], (8, 6, 3)), (10, (10, 20, 3))])
def test_image_resize_and_rgb_as_tensorflow_decodes_them(job, tf, resize, shape):
    table = job.table(
        job.parquet(content=PICTURES), {"type": "image", "resize": resize, "rgb": True}
    )
    assert {tuple(tf.io.decode_image(c).shape) for c in table["content"].to_pylist()} == {shape}
    assert {own[1:] for own in facts(table)} == {shape}


def test_undecodable_pictures_are_rejects_under_the_budget(job):
    bad = [
        b"not a picture",
        picture("RGB", "PNG", (300, 300))[:-200],
        picture("1", "PNG", (999, 999)),
    ]
    reader = job.parquet(path=["a", "b", "c", "d"], content=[PICTURES[0], *bad])
    step = {"type": "image", "max_pixels": 100_000}
    with pytest.raises(DataError, match="^b, column 'content': cannot decode"):
        job.through(reader, step)
    out = job.through(reader, step | {"max_bad_rows": 3})
    (rejects,) = out.glob("_rejects/*")
    assert [json.loads(line)["file"] for line in rejects.read_text().splitlines()] == [
        "b",
        "c",
        "d",
    ]
    assert (job.summary.rows_read, job.summary.rows_rejected, len(shard_tables(out)[0])) == (
        4,
        3,
        1,
    )
