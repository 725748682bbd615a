import functools
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer
from tests.support.library import Library
from tests.support.models import BERT, CASED, GPT2, ROBERTA, SMOL, T5, generated_file, real_file

TEXTS = ["Hello, World!", "", "one two three four five six", "one two three four five six seven"]


@pytest.mark.parametrize("pad", [True, False])
@pytest.mark.parametrize("pair", [False, True])
def test_tokenize_agrees_with_the_library(job, model_file, pad, pair):
    shutil.copy(model_file(BERT), job.folder / "local.json")
    step = {"type": "tokenize", "tokenizer": BERT if pad else "local.json", "text": "a", "pad": pad}
    step |= {"max_length": 8, "text_pair": "b" if pair else None}
    rows = job.table(job.parquet(a=TEXTS, b=["yes"] * 4), step).to_pylist()
    library = Library.of(model_file(BERT))
    for row, text in zip(rows, TEXTS, strict=True):
        texts = (text, "yes") if pair else text
        (wanted,) = library.encode([texts], 8 if pad else None, 8)
        found = row["input_ids"], row["input_mask"], row["segment_ids"]
        assert found == (wanted.ids, wanted.attention_mask, wanted.type_ids)
    assert job.summary.warnings == [
        f"step 'tokenize' truncated {2 if pair else 1} row(s) to 8 tokens."
    ]


def saved(file):
    return json.loads(file.read_text("utf-8"))


def with_added(file, content):
    own = saved(file)
    token = own["added_tokens"][0] | {"id": len(own["model"]["vocab"]), "content": content}
    own["added_tokens"].append(token | {"normalized": True, "special": False})
    return own


def with_template(file, pair):
    special = {"[X]": {"id": "[X]", "ids": [0, 1, 1, 3, 9], "tokens": list("abcde")}}
    processor = {"type": "TemplateProcessing", "single": [piece("A", 0)], "special_tokens": special}
    return saved(file) | {"post_processor": processor | {"pair": pair}}


def piece(id, segment):
    return {"SpecialToken" if id == "[X]" else "Sequence": {"id": id, "type_id": segment}}


def with_own_lengths(file, width=9, limit=5, sides=("right", "right"), strategy="longest_first"):
    padding = {"strategy": {"Fixed": width}, "pad_id": 0, "pad_type_id": 3, "pad_token": "[PAD]"}
    truncation = {"max_length": limit, "strategy": strategy.title().replace("_", ""), "stride": 0}
    return saved(file) | {
        "padding": padding | {"direction": sides[0].title()},
        "truncation": truncation | {"direction": sides[1].title()},
    }


UNUSUAL = [piece("A", 3), piece("[X]", 2), piece("B", 0)]
TOKENIZERS = {
    "an added word": (BERT, lambda file: with_added(file, "Covid")),
    "an added word with an accent": (BERT, lambda file: with_added(file, "café")),
    "cased": (CASED, lambda file: with_added(file, "CoViD")),
    "RoBERTa": (ROBERTA, saved),
    "GPT-2": (GPT2, saved),
    "T5": (T5, saved),
    "a template of its own": (BERT, lambda file: with_template(file, UNUSUAL)),
    "no post-processor": (BERT, lambda file: saved(file) | {"post_processor": None}),
    "saved with padding and truncation": (BERT, with_own_lengths),
}


@functools.cache
def ours_and_the_library(model_file, name):
    model, changed = TOKENIZERS[name]
    text = json.dumps(changed(model_file(model)))
    return BatchTokenizer(text.encode()), Library(text)


WORDS = st.sampled_from(["[SEP]", "[sep]", "CAFE", "cafe", "Café", "CoViD", "a\tb", "\x7f", "中文"])
SENTENCES = st.lists(
    WORDS | st.text(st.characters(min_codepoint=32, max_codepoint=126)), max_size=4
).map(" ".join)


@pytest.mark.slow
@pytest.mark.parametrize("name", TOKENIZERS)
@given(
    pairs=st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=6),
    texts=st.sampled_from([1, 2]),
    limit=st.none() | st.integers(5, 24),
    pad=st.booleans(),
)
def test_every_kind_of_tokenizer_gives_the_librarys_tokens(
    model_file, name, pairs, texts, limit, pad
):
    ours, library = ours_and_the_library(model_file, name)
    width = limit if pad else None
    columns = [pa.array(own) for own in zip(*pairs, strict=True)][:texts]
    found = ours.encode(columns, limit, width, 7)
    inputs = pairs if texts == 2 else [first for first, _ in pairs]
    wanted = library.encode(inputs, width, limit, pad_id=7)
    assert [own.to_pylist() for own in found.lists] == [
        [getattr(row, part) for row in wanted] for part in ("ids", "attention_mask", "type_ids")
    ]
    whole = library.encode(inputs)
    assert found.truncated == sum(len(row) > (limit or len(row)) for row in whole)


@pytest.mark.parametrize("limit", [4, 9, 10])
def test_a_pair_is_cut_where_the_library_cuts_it(model_file, limit):
    ours, library = ours_and_the_library(model_file, "cased")
    pairs = [("a " * first, "b " * second) for first in range(12) for second in range(12)]
    found = ours.encode([pa.array(own) for own in zip(*pairs, strict=True)], limit, None, 0)
    wanted = library.encode(pairs, limit=limit)
    assert found.lists[0].to_pylist() == [row.ids for row in wanted]


def test_tokenize_refusals(job, model_file):
    step = {"type": "tokenize", "tokenizer": BERT, "text": "a"}
    with pytest.raises(DataError, match="column 'a'.*null text"):
        job.table(job.parquet(a=["x", None]), step)
    with pytest.raises(ConfigError, match="no such tokenizer.json"):
        job.table(job.parquet(a=["x"]), step | {"tokenizer": "./missing.json"})
    for content in (b'{"model": 1}', b"\xff"):
        (job.folder / "other.json").write_bytes(content)
        with pytest.raises(ConfigError, match="not a tokenizer.json that can be used"):
            job.table(job.parquet(a=["x"]), step | {"tokenizer": "other.json"})
    (job.folder / "other.json").write_text(json.dumps(with_template(model_file(BERT), UNUSUAL)))
    too_short = {"tokenizer": "other.json", "text_pair": "a", "max_length": 4}
    with pytest.raises(ConfigError, match="at least 5, the number of this tokenizer's special"):
        job.table(job.parquet(a=["x"]), step | too_short)


def ids(job, tokenizer, texts, **options):
    step = {"type": "tokenize", "tokenizer": tokenizer, "text": "a", "outputs": "input_ids"}
    table = job.table(job.parquet(a=texts), step | options)
    assert table.column_names == ["a", "input_ids"]
    return table["input_ids"].to_pylist()


@pytest.mark.judged
def test_the_end_token_survives_truncation_and_is_never_doubled(job):
    texts = ["", "a a a a a a"]
    found = ids(job, GPT2, texts, append_eos=True, max_length=4, pad=False)
    assert found == [[50256], [64, 257, 257, 50256]]
    assert ids(job, T5, [""], append_eos=True) == [[1]]
    with pytest.raises(ConfigError, match="name no end token. Give `eos_id`"):
        ids(job, BERT, texts, append_eos=True)


@pytest.mark.judged
def test_special_tokens_in_text(job):
    assert ids(job, GPT2, ["<|endoftext|>"], special_tokens_in_text="special") == [[50256]]
    (plain,) = ids(job, GPT2, ["<|endoftext|>"], special_tokens_in_text="plain")
    assert plain == [27, 91, 437, 1659, 5239, 91, 29]


@pytest.mark.judged
def test_settings_beside_the_tokenizer_are_honoured_also_in_serving(job):
    assert ids(job, SMOL, ["a"], max_length=4) == [[81, 2, 2, 2]]
    (job.folder / "model").mkdir()
    shutil.copy(real_file(SMOL), "model")
    settings = {"pad_token": {"content": "<|im_start|>"}, "eos_token": "<|im_end|>"}
    settings |= {"padding_side": "left", "truncation_side": "left"}
    Path("model/tokenizer_config.json").write_text(json.dumps(settings))
    step = {
        "type": "tokenize",
        "tokenizer": "model",
        "text": "a",
        "max_length": 4,
        "append_eos": True,
    }
    step["outputs"] = ["input_ids", "attention_mask"]
    out = job.through(job.parquet(a=["a", "1234"]), step, write={"serve_from": "read_parquet"})
    wanted = [
        {"a": "a", "input_ids": [1, 1, 81, 2], "attention_mask": [0, 0, 1, 1]},
        {"a": "1234", "input_ids": [34, 35, 36, 2], "attention_mask": [1, 1, 1, 1]},
    ]
    assert recordmill.open_dataset(out).to_arrow().to_pylist() == wanted
    assert recordmill.load_transform(out)([{"a": "a"}, {"a": "1234"}]) == wanted


@pytest.mark.slow
def test_end_tokens_special_tokens_and_settings_of_generated_tokenizers(job, generated_models):
    vocabulary = saved(Path(GPT2, "tokenizer.json"))["model"]["vocab"]
    end, one = vocabulary["<|endoftext|>"], vocabulary["Ġone"]
    found = ids(job, GPT2, ["", " one" * 6], append_eos=True, max_length=4, pad=False)
    assert found == [[end], [one, one, one, end]]
    assert ids(job, T5, [""], append_eos=True) == [[1]]
    with pytest.raises(ConfigError, match="name no end token. Give `eos_id`"):
        ids(job, BERT, [""], append_eos=True)

    assert ids(job, GPT2, ["<|endoftext|>"], special_tokens_in_text="special") == [[end]]
    (plain,) = ids(job, GPT2, ["<|endoftext|>"], special_tokens_in_text="plain")
    assert plain == [vocabulary[letter] for letter in "<|endoftext|>"]

    settings = {"pad_token": "!", "padding_side": "left", "truncation_side": "left"}
    Path(GPT2, "tokenizer_config.json").write_text(json.dumps(settings))
    found = ids(job, GPT2, ["1", "12345"], max_length=4)
    assert found == [[vocabulary[letter] for letter in row] for row in ("!!!1", "2345")]


@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
@pytest.mark.parametrize("sides", [("left", "right"), ("right", "left")])
def test_sides_and_strategies_stored_in_the_tokenizer(job, model_file, sides, strategy):
    text = json.dumps(with_own_lengths(model_file(BERT), 10, 10, sides, strategy))
    Path("own.json").write_text(text)
    pairs = [("a b", "c"), ("a b c d e f", "g h i j k")]
    step = {"type": "tokenize", "tokenizer": "own.json", "text": "a", "text_pair": "b"}
    reader = job.parquet(a=[a for a, _ in pairs], b=[b for _, b in pairs])
    rows = job.table(reader, step | {"max_length": 10}).drop_columns(["a", "b"]).to_pylist()
    wanted = [
        [row.ids, row.attention_mask, row.type_ids] for row in Library(text).encode_as_stored(pairs)
    ]
    assert [list(row.values()) for row in rows] == wanted


def test_text_that_spells_a_special_token_stops_the_run(job, generated_models):
    assert len(ids(job, GPT2, ["a < b", "<|endoftext"])) == 2
    with pytest.raises(DataError, match="column 'a'.*Set `special_tokens_in_text`"):
        ids(job, GPT2, ["a", "b <|endoftext|> c"])


def test_tokens_that_only_the_settings_list_are_added_also_in_serving(job, generated_models):
    size = len(saved(generated_file(GPT2))["model"]["vocab"])
    listed = {"0": {"content": "<|endoftext|>", "special": True}}
    listed |= {str(size + 1): {"content": "</think>"}, str(size): {"content": "<think>"}}
    Path(GPT2, "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": listed}))
    step = {"type": "tokenize", "tokenizer": GPT2, "text": "a", "outputs": "input_ids"}
    row = {"a": "<think></think>"}
    out = job.through(job.parquet(a=[row["a"]]), step, write={"serve_from": "read_parquet"})
    wanted = [row | {"input_ids": [size, size + 1]}]
    assert recordmill.open_dataset(out).to_arrow().to_pylist() == wanted
    assert recordmill.load_transform(out)([row]) == wanted


def test_settings_that_the_hub_does_not_give_stop_the_run(job, generated_models, monkeypatch):
    def download(_, name, **__):
        if name != "tokenizer.json":
            raise ConnectionError
        return generated_file(BERT).resolve()

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    step = {"type": "tokenize", "tokenizer": "some/model", "text": "a", "max_length": 8}
    with pytest.raises(ConfigError, match="cannot be reached for tokenizer_config.json"):
        job.through(job.parquet(a=TEXTS), step)


PIECES = ["of", "The", "it's", " ", "  ", "\n", ".", ",", "!", "1", "é", "中", "<|im_end|>", "<s>"]


@pytest.mark.parametrize("model", [GPT2, SMOL, ROBERTA, T5])
@given(texts=st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=1, max_size=9))
def test_many_texts_at_once_give_the_librarys_tokens(model_file, model, texts):
    """With 0.23, so much text is encoded word by word."""
    ours, library = bare(model_file(model).read_bytes())
    texts = [*texts, "one two, three. " * 300, ""]
    found = ours.encode([pa.array(texts)], None, None, 0).lists[0].to_pylist()
    assert found == [row.ids for row in library.encode(texts)]


@functools.lru_cache(maxsize=1)
def bare(content):
    return BatchTokenizer(content), Library(content.decode())
