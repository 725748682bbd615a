import itertools
import random
from collections import Counter

import pytest

from tests.support.workbench import values

STEP = {"type": "deduplicate_lines"}


def plain(texts, by, most):
    seen, left = Counter(), []

    def stays(lines):
        key = tuple(line.strip() for line in lines)
        seen[key] += 1
        return seen[key] <= most or not any(map(str.isalpha, "".join(lines)))

    for text in texts:
        lines = (text or "").split("\n")
        runs = [list(run) for _, run in itertools.groupby(lines, lambda line: not line.strip())]
        head = runs.pop(0) if not runs[0][0].strip() else []
        tail = runs.pop() if runs and not runs[-1][0].strip() else []
        body, gap = [], []
        for paragraph, after in itertools.zip_longest(runs[::2], runs[1::2], fillvalue=[]):
            pieces = [[line] for line in paragraph] if by == "line" else [paragraph]
            if own := [line for piece in pieces if stays(piece) for line in piece]:
                body, gap = body + gap + own, after
        if head + body + tail == lines:
            left.append(text)
        elif any(map(str.isalpha, "".join(body))):
            left.append("\n".join(head + body + tail))
    return left


def test_the_first_stays_and_documents_close_up(job):
    texts = ["Menu\n\nOne\n}\n\nBye", "Menu\n\nTwo\n}\n\n Bye ", "Bye\n}", "Three\nMenu\n\nFour\n"]
    out = job.through(job.parquet(text=texts), STEP | {"dropped": "gone"})
    assert values(out, "text") == [texts[0], "Two\n}", "Three\n\nFour\n"]
    assert values("gone", "text") == ["Bye\n}"] and values("gone", "reason") == ["all_repeated"]
    assert job.summary.steps[1]["lines_removed"] == 4


@pytest.mark.parametrize(("by", "most"), [("line", 1), ("line", 7), ("paragraph", 2)])
def test_against_a_plain_model(job, resize, by, most):
    resize(band_block=2000, batch=1000)
    rng = random.Random(most)

    def line():
        common = rng.choice(["", "", "", " \r", "--", "Home", " Home\r", "Дом", "About us"])
        return rng.choice([common, common, f"line {rng.randrange(150)}"])

    texts = ["\n".join(line() for _ in range(rng.randrange(9))) for _ in range(300)] + [None]
    for number in range(3):
        job.parquet(f"{number}.parquet", text=texts[101 * number :][:101])
    reader = {"type": "read_parquet", "path": "?.parquet"}
    out = job.through(reader, STEP | {"by": by, "max_repeats": most})
    assert values(out, "text") == plain(texts, by, most) != texts


def test_a_line_that_two_parts_share_leaves_train(job):
    reader = job.parquet(id=[0, 1], text=["One\nShared", "Two\nShared"])
    split = {"type": "split", "where": {"train": "id = 0", "eval": "otherwise"}}
    out = job.through(reader, split, STEP)
    assert [values(out / part, "text") for part in ("train", "eval")] == [["One"], ["Two\nShared"]]
