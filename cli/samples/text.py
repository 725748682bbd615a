"""Web pages, conversations and sentence pairs, from a few dozen words."""

from __future__ import annotations

import gzip
import json
import random
from collections.abc import Iterator

from recordmill.cli.samples.files import Files, as_jsonl, as_lines

PEOPLE = "baker sailor teacher gardener painter driver farmer doctor singer miller".split()
VERBS = "carried painted repaired counted borrowed weighed measured cleaned sorted sold".split()
LOOKS = "heavy narrow golden wooden ancient quiet bright curious plain fragile".split()
THINGS = "basket ladder lantern window engine letter barrel compass blanket kettle".split()
PLACES = "harbour market orchard station library bridge meadow workshop cellar tower".split()


def _sentences(draw: random.Random, count: int) -> list[str]:
    """Up to ten, which share too few words for the rules on repetition."""
    choices = (draw.sample(words, count) for words in (PEOPLE, VERBS, LOOKS, THINGS, PLACES))
    return [
        f"The {who} {verb} the {look} {thing} {draw.choice(['near', 'behind'])} that {place}."
        for who, verb, look, thing, place in zip(*choices, strict=True)
    ]


def page(draw: random.Random) -> str:
    sentences = _sentences(draw, 10)
    return "\n".join(
        " ".join(sentences[start : start + 2]) for start in range(0, draw.choice([8, 10]), 2)
    )


def articles(draw: random.Random) -> Files:
    """The last 5 of 45 are earlier ones with one word changed."""
    texts = [page(draw) for _ in range(40)]
    texts += [text.replace(" that ", " the ", 1) for text in texts[:5]]
    return {"articles.jsonl": as_jsonl({"id": n, "text": text} for n, text in enumerate(texts))}


def pages(draw: random.Random) -> Files:
    """The web source ends with 3 poor pages, 5 copies, 10 near copies and 4 with a test item."""
    web, other = ([page(draw) for _ in range(count)] for count in (300, 200))
    questions = [
        f"If a train leaves at {hour} and needs two hours for the trip, when does it arrive?"
        for hour in range(1, 9)
    ]
    web += ["Log in or sign up", "Buy now! " * 60, "\n".join(["- Home", "- About us"] * 30)]
    web += [*other[:5], *(f"{text} Share this." for text in web[:10])]
    web += [f"{page(draw)}\n{question.upper()}" for question in questions[:4]]
    sources = {
        "web.jsonl.gz": as_jsonl({"text": text, "id": n} for n, text in enumerate(web)),
        "other.jsonl.gz": as_jsonl({"text": text} for text in other),
    }
    return {name: gzip.compress(lines, mtime=0) for name, lines in sources.items()} | {
        "evals.jsonl": as_jsonl({"question": question} for question in questions)
    }


def chats(draw: random.Random) -> Files:
    def turns() -> Iterator[dict[str, str]]:
        for _ in range(draw.randint(1, 3)):
            yield {"role": "user", "content": f"What did the {draw.choice(PEOPLE)} do?"}
            answer = " ".join(_sentences(draw, draw.randint(1, 8)))
            yield {"role": "assistant", "content": answer}

    system = [{"role": "system", "content": "Answer briefly."}]
    records = [{"messages": system * (number % 2) + list(turns())} for number in range(200)]
    return {"chats.json": json.dumps(records, indent=1).encode()}


def preferences(draw: random.Random) -> Files:
    """Whole conversations that part at the last answer. The longer one is the chosen one."""

    def turn(sentences: int) -> list[dict[str, str]]:
        question = {"role": "user", "content": f"What did the {draw.choice(PEOPLE)} do?"}
        return [question, {"role": "assistant", "content": " ".join(_sentences(draw, sentences))}]

    lines = []
    for number in range(100):
        *prompt, chosen = [*turn(1) * (number % 2), *turn(2)]
        pair = {"chosen": [*prompt, chosen], "rejected": [*prompt, turn(1)[1]]}
        lines.append(json.dumps(pair) + "\n")
    return {"pairs.jsonl": "".join(lines).encode()}


def sentence_pairs(draw: random.Random) -> Files:
    rows = [["Quality", "#1 String", "#2 String"]]
    for number in range(40):
        first, second = _sentences(draw, 2)
        reworded = first.replace(" that ", " the ")
        rows.append(["0", first, second] if number % 2 else ["1", first, reworded])
    return {"pairs.tsv": as_lines(rows, "\t")}
