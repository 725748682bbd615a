"""Made-up web text: English words by Zipf's law, with poor pages, copies and quoted test items."""

import json
import random

import numpy as np

from benchmarks.data import kept

_COMMONEST = "the of and to a in is that for it with as was on be by have this are from".split()
_FILE_BYTES = 25_000_000


def _words():
    import tokenizers

    ids = (
        tokenizers.Tokenizer.from_pretrained("google-bert/bert-base-uncased").compile().get_vocab()
    )
    known = [word for word in sorted(ids, key=ids.get) if word.isascii() and word.isalpha()]
    return np.array(_COMMONEST + [word for word in known if len(word) > 2], object)


def _sentences(words, seed):
    draw = np.random.default_rng(seed)
    while True:
        chosen = words[(len(words) ** draw.random(100_000)).astype(int) - 1]
        chosen[draw.random(len(chosen)) < 0.04] += ","
        chosen[draw.random(len(chosen)) < 0.005] += "’s"
        ends = np.cumsum(draw.integers(6, 30, 5000))
        yield from (
            " ".join(own).rstrip(",").capitalize() + "." for own in np.split(chosen, ends)[:-1]
        )


def _pages(words, seed, items):
    draw, sentences, recent = random.Random(seed), _sentences(words, seed), []
    while True:
        count = 2 + int(draw.lognormvariate(1.6, 0.8))
        lines = [" ".join(next(sentences) for _ in range(draw.randint(1, 5))) for _ in range(count)]
        chance = draw.random()
        if chance < 0.08 and recent:
            lines = draw.choice(recent) + lines[:1] * (chance < 0.05)
        elif chance < 0.2:
            lines = draw.choice([lines[:1], lines * 2, [f"- {line[:20]}" for line in lines * 5]])
        elif chance < 0.201:
            lines.append(draw.choice(items))
        recent = [*recent[-999:], lines]
        yield "\n".join(lines)


@kept("")
def corpus(path, megabytes):
    """70% in `web` and 30% in `other`, and 5,000 items in `evals`."""
    words = _words()
    questions = _sentences(words, 0)
    items = [f"{next(questions)} {next(questions)} {next(questions)}" for _ in range(5000)]
    for seed, (name, share) in enumerate({"web": 0.7, "other": 0.3}.items(), 1):
        (path / name).mkdir(parents=True)
        pages, size = _pages(words, seed, items), int(share * megabytes * 1e6)
        for number, start in enumerate(range(0, size, _FILE_BYTES)):
            with open(path / name / f"{number:03}.jsonl", "wb") as file:
                while file.tell() < min(_FILE_BYTES, size - start):
                    file.write(
                        json.dumps({"text": next(pages)}, ensure_ascii=False).encode() + b"\n"
                    )
    (path / "evals").mkdir()
    (path / "evals/0.jsonl").write_text(
        "".join(json.dumps({"question": own}) + "\n" for own in items)
    )


@kept(".jsonl")
def one_page(path, copies):
    """Every other copy has a word of its own."""
    sentences = _sentences(_words(), 0)
    page = " ".join(next(sentences) for _ in range(5))
    with open(path, "w") as file:
        file.writelines(json.dumps({"text": f"{page} {n % 2 * n}"}) + "\n" for n in range(copies))


@kept(".jsonl")
def nested_documents(path, count):
    """Pages of about 2 kB, each with an id and metadata that nests an object and a list."""
    words, draw = _words(), random.Random(0)
    pages, sites = _pages(words, 1, ["a test item"]), [f"{own}.example" for own in words[:5000]]
    with open(path, "wb") as file:
        for number in range(count):
            meta = {
                "url": f"https://{draw.choice(sites)}/{draw.choice(words)}/{number}",
                "language": draw.choices(["en", "de", "fr"], [8, 1, 1])[0],
                "score": round(draw.uniform(0.001, 0.999), 4),
                "crawl": {"name": f"crawl-{number // 50_000}", "segment": draw.randrange(100)},
                "tags": draw.choices(words[:200], k=draw.randint(1, 4)),
            }
            record = {"id": f"doc-{number:08}", "text": next(pages), "meta": meta}
            file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")


@kept(".jsonl")
def chats(path, count):
    """Conversations of two to eight turns, each of a sentence or two."""
    draw, sentences = random.Random(0), _sentences(_words(), 0)
    with open(path, "w") as file:
        for _ in range(count):
            roles = ["user", "assistant"] * draw.randint(1, 4)
            texts = (" ".join(next(sentences) for _ in range(draw.randint(1, 2))) for _ in roles)
            turns = [{"role": r, "content": text} for r, text in zip(roles, texts, strict=True)]
            file.write(json.dumps({"messages": turns}) + "\n")
