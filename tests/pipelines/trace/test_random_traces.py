"""`trace` against a model that goes by values: each row names the lines that it was made of."""

import contextlib
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import recordmill as rm
from recordmill.engine.physical.assigned_shards import AssignedShards
from tests.support.tiny_sizes import LIMITS, resized

WORDS = "one two three four five six seven eight nine ten".split()
SHOPS = 9000


def save(rng):
    """`row` is 1000 times the file's number, plus the line on which the record starts."""
    Path("in").mkdir()
    texts = [" ".join(rng.choices(WORDS, k=12)) for _ in range(25)]
    for number in range(3):
        text, line = "row,k,n,text\n", 2
        for _ in range(rng.randrange(5, 45)):
            kind = rng.choices(["plain", "blank", "bad", "two lines"], [12, 1, 1, 2])[0]
            words = rng.choice(texts).replace(" ", "\n" if kind == "two lines" else " ", 1)
            row = "many" if kind == "bad" else 1000 * number + line
            record = f'{row},{rng.randrange(12)},{rng.randrange(4)},"{words}"\n'
            text += "\n" if kind == "blank" else record
            line = text.count("\n") + 1
        Path(f"in/{number}.csv").write_text(text)
    shops = [{"shop": SHOPS + 2 * n + 1, "k": n % 9} for n in range(12)]
    Path("shops.jsonl").write_text("\n\n".join(map(json.dumps, shops)))


def place(number):
    file = "shops.jsonl" if number > SHOPS else f"in/{number // 1000}.csv"
    return str(Path(file).absolute()), number % 1000


def place_in(found):
    return found["file"], found["line"]


def odd_rows(batch):
    return batch.filter(batch["row"].to_numpy() % 3 > 0)


def joined(keep, how):
    def join(rows):
        prefix = f"j{len(rows.schema)}_"
        return rows.join(shops(), key="k", keep=keep, how=how, prefix=prefix)

    return join


def shops():
    return rm.read_jsonl("shops.jsonl")


def mixed(rows):
    low, high = rows.filter("k < 7"), rows.filter("k >= 5")
    return low.mix(high, weights=[3, 1], max_repeats=2)


STEPS = {
    "filter": lambda rows: rows.filter("k <> 3"),
    "sample": lambda rows: rows.sample(0.8),
    "limit": lambda rows: rows.limit(60),
    "sort": lambda rows: rows.sort("k desc"),
    "join": joined("first", "inner"),
    "left join": joined("last", "left"),
    "join all": joined("all", "inner"),
    "explode": lambda rows: rows.derive({"item": "range(n)"}).explode("item"),
    "deduplicate": lambda rows: rows.deduplicate(["k", "n"]),
    "deduplicate_near": lambda rows: rows.deduplicate_near(),
    "mix": mixed,
    "concat": lambda rows: rows.filter("k < 7").concat(rows.filter("k >= 5")),
    "python": lambda rows: rows.python(odd_rows),
    "python reverses": lambda rows: rows.python(lambda batch: batch[::-1] if len(batch) else batch),
}
ENDINGS = {
    "none": lambda rows: rows,
    "concat": lambda rows: with_tokens(rows).pack(7),
    "best_fit": lambda rows: with_tokens(rows).pack(3, method="best_fit", too_long="split"),
    "group_by": lambda rows: rows.group_by("k", columns={"members": "list(row)"}),
}


def with_tokens(rows):
    return rows.derive({"input_ids": "list_resize([row], 2 * n + 1, row)"})


def named_in(row):
    """The events of a written row, and its shops if it still says which."""
    if "row" not in row:
        return set(row.get("input_ids") or row["members"])
    return {row[name] for name in row if name == "row" or name.endswith("shop")} - {None}


@pytest.mark.slow
@settings(max_examples=40, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    kinds=st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=4),
    ending=st.sampled_from(sorted(ENDINGS)),
    shuffle=st.booleans(),
    split_bytes=st.sampled_from([None, 900]),
    limits=LIMITS,
)
def test_both_ways_agree_with_the_values(seed, kinds, ending, shuffle, split_bytes, limits):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        limits.applied(),
        mock.patch.object(AssignedShards, "require_kept"),
    ):
        save(random.Random(seed))
        types = {"row": "int64", "k": "int64"}
        stages = [rm.read_csv("in", schema=types, max_bad_rows=99, split_bytes=split_bytes)]
        for kind in kinds:
            stages.append(STEPS[kind](stages[-1]))
        rows = ENDINGS[ending](stages[-1]).assign_shards(3, shuffle=shuffle)
        job = rows.write_parquet("out", allow_empty=True)
        try:
            job.run()
        except rm.DataError as error:
            assume("found nothing in" not in str(error))
            raise
        written = rm.open_dataset("out").to_arrow().to_pylist()

        sources, numbers = defaultdict(list), defaultdict(list)
        for found in rm.trace("out", row=range(len(written)), config=job):
            assert "certain" not in found
            sources[found["row"]].append(found)
        for number, row in enumerate(written):
            traced = [one for one in sources[number] if ending == "none" or "in/" in one["file"]]
            assert set(map(place_in, traced)) == set(map(place, named_in(row)))
            if "input_ids" in row:
                spans = ((one, range(*one["tokens"])) for one in traced)
                by_token = [place_in(one) for one, span in spans for _ in span]
                assert by_token == list(map(place, row["input_ids"]))
            for source in named_in(row):
                numbers[place(source)].append(number)

        fates = job.trace("row >= 0")
        tables = [stage.to_arrow().to_pylist() for stage in stages]
        assert list(map(place_in, fates)) == [place(row["row"]) for row in tables[0]]
        if ending == "none" and any("join" in kind for kind in kinds):
            for fate in job.trace("shop > 0"):
                assert set(*fate.get("rows", {}).values()) <= set(numbers[place_in(fate)])
        for fate in fates:
            assert [*fate.get("rows", {}).values()] == [n for n in [numbers[place_in(fate)]] if n]
            if fate["outcome"] == "dropped":
                check_loss(fate, kinds, tables)


def check_loss(fate, kinds, tables):
    """The row is last seen above the step that is named. A duplicate names its first."""
    present = [[row for row in rows if place(row["row"]) == place_in(fate)] for rows in tables]
    # A copy may go earlier than the last one does.
    last = max(number for number, rows in enumerate(present) if rows)
    kind = [*kinds, "pack"][last]
    named = {"mix": ("mix", "filter"), "concat": ("filter",)}.get(kind, ())
    assert fate["step"].startswith((*named, *kind.split())), (fate, kind)
    if kind.startswith("deduplicate"):
        near = kind.endswith("near")

        def key(row):
            return row["text"].split() if near else (row["k"], row["n"])

        firsts = [next(r for r in tables[last] if key(r) == key(own)) for own in present[last]]
        assert place_in(fate["duplicate_of"]) in [place(first["row"]) for first in firsts]


@pytest.mark.slow
def test_every_token_of_a_training_step_leads_back_to_its_line(job, resize):
    save(random.Random(5))
    reader = rm.read_csv("in", schema={"row": "int64"}, max_bad_rows=99)
    packs = with_tokens(reader.deduplicate("text")).pack(8).assign_shards(2, shuffle=True)
    with resized(partition=1):
        packs.write_parquet("out").run()
        stream = rm.open_dataset("out").stream(4, seed=3, world_size=2, rank=1, epochs=2)
        for step, batch in enumerate(stream):
            rows = stream.rows_at(step)
            if step in (0, stream.steps_per_epoch + 1):
                traced = rm.trace("out", row=rows)
                lines = [place_in(one) for one in traced for _ in range(*one["tokens"])]
                assert lines == list(map(place, batch["input_ids"].ravel().tolist()))
        assert step == 2 * stream.steps_per_epoch - 1 > 1
