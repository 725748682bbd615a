"""Documents for tests: English from Python's own help, spoilt in the ways that rules look for."""

import functools
import random
import re
from pydoc_data.topics import topics

_ODDITIES = [
    "Dr. Who didn't pay $5.20 (that's 12%) at https://example.org/a-b?c=d, e.g. on 3-4 May.",
    "“It’s well-known,” she said—and they’ll see it… or won’t they? ☺",
    "Mail a.b@example.com; the U.S. office is 10km/6mi away!",
    "Größe, naïveté and déjà-vu: see §4, pp. 10–12 [7] [edit].",
]


@functools.cache
def sentences():
    prose = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    found = (one for part in prose for one in re.split(r"(?<=[a-z]\.) ", part))
    return sorted({one for one in found if re.fullmatch(r"[A-Z][^{}]{30,250}\.", one)})


def paragraphs(draw, count):
    pool = draw.sample(sentences(), 3 * count)
    pool[draw.randrange(len(pool))] = draw.choice(_ODDITIES)
    return [" ".join(pool[3 * n : 3 * n + draw.randint(1, 3)]) for n in range(count)]


def prose(seed, count=8):
    """A document that breaks no rule."""
    plain = [one for one in sentences() if re.fullmatch(r"[A-Za-z ,]+\.", one)]
    chosen = random.Random(seed).sample(plain, 2 * count)
    return "\n".join(" ".join(chosen[2 * n : 2 * n + 2]) for n in range(count))


def _spoilers(draw, share):
    """Each takes lines and spoils about `share` of something."""

    def some(change):
        return lambda lines: [change(line) if draw.random() < share else line for line in lines]

    def some_words(change):
        return lambda lines: [" ".join(some(change)(line.split())) for line in lines]

    def phrase(length):
        words = " ".join(draw.sample(["lantern", "orchard", "velvet", "harbour"] * 3, length))
        return some_words(lambda word: word if draw.random() * length > 0.4 else words)

    def quotations(length):
        def spoil(lines):
            words = re.findall("[a-z]+", " ".join(lines))
            own = [draw.sample(words, length) for _ in range(int(share * len(words) / length / 2))]
            twice = (f"{' '.join(one)} x{n} {' '.join(one)} y{n}" for n, one in enumerate(own))
            return [*lines, " ".join(twice)]

        return spoil

    return [
        lambda lines: lines,
        lambda lines: lines[: 1 + int(4 * share)],
        some_words(lambda word: word[:1]),
        some_words(lambda word: word * 4),
        some_words(lambda word: draw.choice([word, word, f"#{word}"])),
        some_words(lambda word: draw.choice([word, word, f"{word}..."])),
        some_words(lambda word: draw.choice([word, str(draw.randrange(10**5))])),
        lambda lines: [f"{draw.choice('-•')} {line}" if share > 0.3 else line for line in lines],
        some(lambda line: line + draw.choice(["..", "…"])),
        lambda lines: [re.sub(r"\b(the|be|to|of|and|that|have)\b", "ein", one) for one in lines],
        some(lambda line: "Read more."),
        some(lambda line: "\nRead more.\n"),
        lambda lines: [*lines, *[" ".join(lines[: 1 + int(8 * share)])] * 2],
        lambda lines: ["\n\n".join([*lines, *[" ".join(lines[: 1 + int(8 * share)])] * 2])],
        *(phrase(length) for length in (2, 3, 4)),
        *(quotations(length) for length in range(5, 11)),
        some(lambda line: draw.choice([line, line, f"Lorem Ipsum dolor. {line}"])),
        some(lambda line: draw.choice([line, line, f"if (x) {{ {line}"])),
        some(lambda line: f"{draw.choice(['JavaScript', 'Privacy Policy', 'x' * 1001])} {line}"),
        lambda lines: [line.rstrip(".") if draw.random() < 0.7 + share else line for line in lines],
        some(lambda line: re.sub(r"(\S+ \S+ \S+) ", "\\1.\n", line)),
        lambda lines: ["\n" * int(20 * share) + line for line in lines],
        lambda lines: [f" {line} \r" for line in lines][:-1] + lines[-1:],
    ]


def spoilt(count):
    """Each way of spoiling at every strength, so that many lie close to a limit."""
    for seed in range(count):
        draw = random.Random(seed)
        spoilers = _spoilers(draw, draw.random())
        yield "\n".join(spoilers[seed % len(spoilers)](paragraphs(draw, draw.randint(4, 12))))
