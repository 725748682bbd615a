"""Makes up input for `pretrain`, `chat_sft` and `image_captions`: python make_samples.py FOLDER"""

import gzip
import json
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

PEOPLE = "baker sailor teacher gardener painter driver farmer doctor singer miller".split()
VERBS = "carried painted repaired counted borrowed weighed measured cleaned sorted sold".split()
LOOKS = "heavy narrow golden wooden ancient quiet bright curious plain fragile".split()
THINGS = "basket ladder lantern window engine letter barrel compass blanket kettle".split()
PLACES = "harbour market orchard station library bridge meadow workshop cellar tower".split()
COLOURS = "red green blue orange purple brown".split()


def sentences(draw, count):
    """Up to ten, which share too few words for the rules on repetition."""
    choices = (draw.sample(own, count) for own in (PEOPLE, VERBS, LOOKS, THINGS, PLACES))
    return [
        f"The {who} {verb} the {look} {thing} {draw.choice(['near', 'behind'])} that {place}."
        for who, verb, look, thing, place in zip(*choices, strict=True)
    ]


def page(draw):
    own = sentences(draw, 10)
    return "\n".join(
        " ".join(own[start : start + 2]) for start in range(0, draw.choice([8, 10]), 2)
    )


def write_lines(path, records):
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    path.write_bytes(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)


def texts(folder, draw):
    web, other = ([page(draw) for _ in range(count)] for count in (300, 200))
    questions = [
        f"If a train leaves at {hour} and needs two hours for the trip, when does it arrive?"
        for hour in range(1, 9)
    ]
    web += ["Log in or sign up", "Buy now! " * 60, "\n".join(["- Home", "- About us"] * 30)]
    web += [*other[:5], *(f"{text} Share this." for text in web[:10])]
    web += [f"{page(draw)}\n{question.upper()}" for question in questions[:4]]
    write_lines(folder / "web.jsonl.gz", ({"text": own, "id": n} for n, own in enumerate(web)))
    write_lines(folder / "other.jsonl.gz", ({"text": own} for own in other))
    write_lines(folder / "evals.jsonl", ({"question": own} for own in questions))


def chats(folder, draw):
    def turns():
        for _ in range(draw.randint(1, 3)):
            yield {"role": "user", "content": f"What did the {draw.choice(PEOPLE)} do?"}
            answer = " ".join(sentences(draw, draw.randint(1, 8)))
            yield {"role": "assistant", "content": answer}

    system = [{"role": "system", "content": "Answer briefly."}]
    records = [{"messages": system * (number % 2) + list(turns())} for number in range(200)]
    (folder / "chats.json").write_text(json.dumps(records, indent=1))


def pictures(folder, draw):
    folder.mkdir(exist_ok=True)
    for number in range(24):
        # The last four repeat earlier pictures.
        colour, width = COLOURS[number % 20 % 6], 300 + 10 * (number % 20)
        picture = Image.new("RGB", (width, 280), "white")
        ImageDraw.Draw(picture).ellipse((40, 40, 240, 240), colour)
        picture.save(folder / f"{number:03}.{'png' if number % 2 else 'jpg'}")
        (folder / f"{number:03}.txt").write_text(f"A {draw.choice(LOOKS)} {colour} disc.\n")


def make(folder):
    folder, draw = Path(folder), random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    texts(folder, draw)
    chats(folder, draw)
    pictures(folder / "pictures", draw)
    return folder


if __name__ == "__main__":
    make(*sys.argv[1:])
