"""Jobs that leave one of each thing that is stored since 0.4.0. Only add to them."""

import json
import random

import recordmill
from tests.released.jobs import RELEASES, read, rows_of
from tests.released.store import ROOT, put

SINCE_0_4 = [release for release in RELEASES if (release / "newer.json").exists()]
DEDUPLICATING = {
    "exact": {"type": "deduplicate", "key": "text"},
    "near": {"type": "deduplicate_near"},
}


def text(number):
    draw = random.Random(number)
    return " ".join(f"w{int(draw.random() * 1000)}" for _ in range(200))


def put_crawls():
    """The ids of the third start at 20. It has a copy of 1 and of 12, and 2 with a word more."""
    crawls = [
        [text(0), text(1), text(2), text(0)],
        [text(1), text(11), text(12)],
        [text(20), text(1), text(12), text(2) + " more"],
    ]
    for number, texts in enumerate(crawls):
        lines = (json.dumps({"id": 10 * number + n, "text": own}) for n, own in enumerate(texts))
        put(f"crawls/{number}.jsonl", "\n".join(lines).encode())


def deduplicated(kind, index, number):
    """The ids that a crawl keeps, and for each that it drops, that of the original."""
    # An index holds its outputs' paths.
    kept, dropped = (f"{ROOT}/{name}/{kind}/{number}" for name in ("kept", "dropped"))
    steps = [
        read(f"crawls/{number}.jsonl", "jsonl"),
        DEDUPLICATING[kind] | {"index": str(index), "dropped": dropped},
        {"type": "write_jsonl", "path": kept},
    ]
    recordmill.run({"steps": steps})
    originals = {row["id"]: int(row["duplicate_of"]) for row in rows_of(dropped)}
    return [row["id"] for row in rows_of(kept)], originals


def fitting(fitted, folder):
    def fit(kind, **options):
        return {"type": kind, "fit_on": "raw", "path": f"{fitted}/{kind}.json", **options}

    steps = [
        read("days/0.csv", name="raw", schema={"user": "string"}),
        fit("impute", columns="x"),
        fit("scale", columns="id", key="label"),
        fit("target_encode", columns="user", target="label"),
        {"type": "write_parquet", "path": str(folder)},
    ]
    return {"steps": steps}


def applied(fitted, folder, day):
    """The rows of a day, through the fitted files in a folder."""
    kinds = ("impute", "scale", "target_encode")
    steps = [
        read(f"days/{day}.csv", schema={"user": "string"}),
        *({"type": kind, "path": f"{fitted}/{kind}.json"} for kind in kinds),
        {"type": "write_parquet", "path": str(folder)},
    ]
    recordmill.run({"steps": steps})
    return rows_of(folder)


def traceable(folder):
    steps = [
        read("days/1.csv"),
        {"type": "filter", "where": "id % 2 = 1"},
        {"type": "write_jsonl", "path": str(folder)},
    ]
    return {"steps": steps}
