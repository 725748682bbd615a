"""`chunk` loses no text, and every piece fits."""

import itertools

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.library import Library
from tests.support.models import BERT, GPT2, T5

PARTS = ["one ", "two", " ", "\n" * 40, "中文" * 30, "🙂", "é", "a/b?c=" * 12, "hello world. " * 9]
TEXTS = st.none() | st.lists(st.sampled_from(PARTS), max_size=25).map("".join)


def pieces_of(job, texts, **options):
    reader = job.parquet(id=range(len(texts)), text=pa.array(texts, pa.string()))
    rows = job.table(reader, {"type": "chunk", **options}).to_pylist()
    return [list(own) for _, own in itertools.groupby(rows, lambda row: row["id"])]


@pytest.mark.parametrize("model", [BERT, GPT2, T5])
@settings(max_examples=8)
@given(
    texts=st.lists(TEXTS, min_size=1, max_size=12),
    length=st.sampled_from([16, 50]),
    overlap=st.sampled_from([0, 8]),
)
def test_pieces_cover_the_text_and_fit(job, model_file, model, texts, length, overlap):
    library = Library.of(model_file(model))
    found = pieces_of(job, texts, tokenizer=model, length=length, overlap=overlap)
    for text, pieces in zip(texts, found, strict=True):
        assert [piece["chunk"] for piece in pieces] == list(range(len(pieces)))
        assert (pieces[0]["start"], pieces[-1]["end"]) == (0, len(text or ""))
        assert [piece["text"] for piece in pieces] == [
            text and text[p["start"] : p["end"]] for p in pieces
        ]
        assert all(
            len(one.ids) <= length for one in library.encode([p["text"] or "" for p in pieces])
        )
        for one, other in itertools.pairwise(pieces):
            assert one["start"] < other["start"] <= one["end"] < other["end"]
            assert overlap or other["start"] == one["end"]


def test_pieces_are_full_and_overlap_by_whole_words(job, model_file):
    (pieces,) = pieces_of(job, ["one two three four " * 10], tokenizer=BERT, length=18, overlap=4)
    assert [piece["text"] for piece in pieces] == ["one two three four " * 4] * 3
    assert [piece["start"] for piece in pieces] == [0, 57, 114]
