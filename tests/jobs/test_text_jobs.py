"""The ready-made jobs, each against a plain script."""

import gzip
import io
import json
import re

import PIL.Image
import pytest
import webdataset

import recordmill
from examples import make_samples
from tests.support import text_judges
from tests.support.library import Library
from tests.support.models import GPT2, SMOL, generated_file, real_file
from tests.support.workbench import command, manifest, values


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make_samples.make(tmp_path_factory.mktemp("samples"))


def pretrain_inputs(folder):
    files = {"web": "web.jsonl.gz", "other": "other.jsonl.gz", "evals": "evals.jsonl"}
    return {name: folder / file for name, file in files.items()}


def report(*paths):
    assert not command("report", *paths, "-o", "page.html").returncode
    with open("page.html") as page:
        return " ".join(re.sub("<.*?>", " ", page.read()).split())


@pytest.mark.judged
def test_pretrain(job, made):
    summary = recordmill.run("pretrain", pretrain_inputs(made) | {"output": "out"})
    web, other = (
        [json.loads(line)["text"] for line in gzip.decompress(file.read_bytes()).splitlines()]
        for file in (made / "web.jsonl.gz", made / "other.jsonl.gz")
    )
    planted = {
        "duplicates": web[303:308],
        "near_duplicates": web[308:318],
        "contaminated": web[318:],
    }
    low = values("out/dropped/quality", "text")
    for name, texts in planted.items():
        assert values(f"out/dropped/{name}", "text") == texts
    assert low == web[300:303]
    gpt2 = Library.of(real_file(GPT2))
    sources = {
        (*gpt2.encode([text])[0].ids, 50256): name
        for name, texts in {"web": web[:300], "other": other}.items()
        for text in texts
    }
    prefixes = [f"out/train/{shard['path'][:-4]}" for shard in manifest("out/train")["shards"]]
    ((dtype, documents, _),) = text_judges.ask(text_judges.megatron_documents, prefixes)
    assert dtype == "uint16" and len(set(map(tuple, documents))) == len(documents)
    from_web = [tuple(own) for own in documents if sources[tuple(own)] == "web"]
    assert set(from_web) == {own for own, name in sources.items() if name == "web"}
    assert sum(map(len, from_web)) / sum(map(len, documents)) == pytest.approx(0.7, rel=0.01)
    assert summary.rows_read == 8 + len(documents) + summary.rows_filtered
    page = report("out/train", "out/dropped/quality", "out/dropped/contaminated")
    assert f"tokens {sum(map(len, documents)):,}" in page
    assert re.search(r"1 dropped for min_words \S+ Log in or sign up", page)
    assert re.search(r"4 dropped for contaminated \S+ IF A TRAIN LEAVES AT 1", page)

    recordmill.run("pretrain_packed", pretrain_inputs(made) | {"output": "packed", "length": 100})
    stream = [id for own in documents for id in own]
    wanted = [stream[start : start + 100] for start in range(0, len(stream) - 99, 100)]
    packs = recordmill.open_dataset("packed/train").to_arrow()["input_ids"].to_pylist()
    assert packs != wanted and sorted(packs) == sorted(wanted)


@pytest.mark.judged
@pytest.mark.timeout(300)
def test_chat_sft_goes_straight_into_trl(job, made):
    recordmill.run("chat_sft", {"input": made / "chats.json", "output": "out", "length": 1024})
    packs = recordmill.open_dataset("out").to_arrow().to_pylist()
    chats = json.loads((made / "chats.json").read_text())
    smol = Library.of(real_file(SMOL))

    def members(pack):
        start = 0
        for length in pack["seq_lengths"]:
            ids, labels = (pack[name][start : start + length] for name in ("input_ids", "labels"))
            yield tuple(smol.decode([id for id in own if id >= 0]) for own in (ids, labels))
            start += length

    def by_hand(messages):
        default = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
        turns = [(own["role"], own["content"]) for own in messages]
        turns = turns if turns[0][0] == "system" else [("system", default), *turns]
        return (
            "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns),
            "".join(f"{text}<|im_end|>" for role, text in turns if role == "assistant"),
        )

    found = [member for pack in packs for member in members(pack)]
    assert sorted(found) == sorted(by_hand(chat["messages"]) for chat in chats)
    loss, batch = text_judges.ask(text_judges.trl_training, str(job.folder / "out"), SMOL)
    assert 9 < loss < 12
    assert batch["input_ids"] == [packs[0]["input_ids"]] and batch["labels"] == [packs[0]["labels"]]
    assert batch["position_ids"] == [
        [n for length in packs[0]["seq_lengths"] for n in range(length)]
    ]
    fill = sum(len(pack["input_ids"]) for pack in packs) / len(packs) / 1024
    assert f"fill of packs of 1,024 {fill:.1%}" in report("out")


@pytest.mark.slow
def test_pretrain_with_a_generated_tokenizer(job, made, generated_models):
    recordmill.run("pretrain", pretrain_inputs(made) | {"output": "out"})
    web, other = (
        [json.loads(line)["text"] for line in gzip.decompress(file.read_bytes()).splitlines()]
        for file in (made / "web.jsonl.gz", made / "other.jsonl.gz")
    )
    reasons = ["quality", "duplicates", "near_duplicates", "contaminated"]
    assert [text for own in reasons for text in values(f"out/dropped/{own}", "text")] == web[300:]
    library = Library.of(generated_file(GPT2))
    documents = recordmill.open_dataset("out/train").to_arrow()["input_ids"].to_pylist()
    texts = [library.decode(own) for own in documents]
    assert len(set(texts)) == len(texts) > 100
    assert set(texts) <= {f"{text}<|endoftext|>" for text in [*web[:300], *other]}
    from_web = [len(own) for own in documents if library.decode(own[:-1]) in web]
    assert sum(from_web) / sum(map(len, documents)) == pytest.approx(0.7, rel=0.01)


@pytest.mark.slow
def test_chat_sft_with_a_generated_tokenizer(job, made, generated_models):
    recordmill.run("chat_sft", {"input": made / "chats.json", "output": "out", "length": 4096})
    library = Library.of(generated_file(SMOL))
    packs = recordmill.open_dataset("out").to_arrow().to_pylist()
    trained = library.decode([id for pack in packs for id in pack["labels"] if id >= 0])
    chats = json.loads((made / "chats.json").read_text())
    turns = [turn for chat in chats for turn in chat["messages"]]
    answers = [turn["content"] for turn in turns if turn["role"] == "assistant"]
    assert sorted(trained.split("<|im_end|>")[:-1]) == sorted(answers)
    assert all(sum(pack["seq_lengths"]) == len(pack["input_ids"]) <= 4096 for pack in packs)
    assert sum(len(pack["seq_lengths"]) for pack in packs) == len(chats) > len(packs)


@pytest.mark.judged
@pytest.mark.timeout(300)
def test_preferences_gives_the_ids_of_trls_own_preparation(job):
    assert not command("init", "preferences", "--sample").returncode
    with open("sample/pairs.jsonl") as file:
        pairs = list(map(json.loads, file))
    recordmill.run("preferences", {"input": "sample/pairs.jsonl", "output": "out"})
    found = recordmill.open_dataset("out").to_arrow().to_pylist()
    wanted = text_judges.ask(text_judges.trl_preferences, SMOL, pairs)
    assert len(found) == 100 and found != wanted
    assert sorted(found, key=str) == sorted(wanted, key=str)


@pytest.mark.slow
def test_image_captions(job, made):
    params = {"input": made / "pictures", "size": 28}
    recordmill.run("image_captions", params | {"output": "out"})
    shards = [f"out/{shard['path']}" for shard in manifest("out")["shards"]]
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).decode("pil"))
    keys = [sample["__key__"] for sample in samples]
    assert keys != sorted(keys) == [f"{number:03}" for number in range(20)]
    for sample in samples:
        width = 30 + int(sample["__key__"])
        assert sample["jpg"].size == (width, 28) and sample["json"] == {
            "height": 28,
            "width": width,
        }
        assert sample["txt"] == (made / f"pictures/{sample['__key__']}.txt").read_text().strip()
    recordmill.run("image_captions", params | {"output": "grain", "format": "array_record"})
    rows = recordmill.open_dataset("grain").to_arrow().to_pylist()
    assert [row["stem"] for row in rows] == keys
    assert PIL.Image.open(io.BytesIO(rows[0]["jpg"])).tobytes() == samples[0]["jpg"].tobytes()
