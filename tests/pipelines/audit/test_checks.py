"""The audit against a plain model, on honest splits, and on planted leaks."""

import datetime
import decimal
import random
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill.pipelines.audit.checks import Roles, audit
from recordmill.pipelines.audit.dataset import Dataset
from recordmill.pipelines.audit.sampling import RowSample
from tests.support.tiny_sizes import resized


def audited(*tables, **roles):
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, f"{number}.parquet")) for number in range(len(tables))]
        for path, table in zip(paths, tables, strict=True):
            pq.write_table(pa.table(table), path)
        train, *others = map(Dataset, paths)
        return audit(train, others, Roles(**roles))


def counts(result):
    return {finding.check: finding.rows for finding in result.findings}


def split(columns, held_out):
    table = pa.table(columns)
    return table[held_out:], table[:held_out]


def prose(seed, words=60):
    draw = random.Random(seed)
    return " ".join(f"w{draw.randrange(10**6)}" for _ in range(words))


WIDE = pa.schema(
    {"user": pa.int64(), "time": pa.float64(), "tags": pa.list_(pa.int64()), "text": pa.string()}
)
NARROW = pa.schema(
    {"text": pa.binary(), "tags": pa.list_(pa.int8()), "time": pa.float32(), "user": pa.int16()}
)
ROW = st.fixed_dictionaries(
    {
        "user": st.none() | st.integers(0, 3),
        "time": st.sampled_from([None, 0.1, 0.2, 7.3]),
        "tags": st.sampled_from([None, [], [None], [1, 2]]),
        "text": st.none() | st.integers(0, 5).map(prose),
    }
)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(ROW, min_size=1, max_size=12), st.sampled_from([512, 1 << 20]), st.data())
def test_counts_and_examples_agree_with_a_plain_model(train, batch, data):
    other = data.draw(st.lists(ROW | st.sampled_from(train), min_size=1, max_size=8))
    tables = pa.Table.from_pylist(train, WIDE), pa.Table.from_pylist(other, NARROW)
    with resized(batch=batch):
        result = audited(*tables, key=["user"], time="time", text="text")

    def known(name):
        return [row[name] for row in train if row[name] is not None]

    tests = {
        "shared_keys": lambda row: row["user"] in known("user"),
        "overlapping_times": lambda row: any((row["time"] or 9) < end for end in known("time")),
        "near_duplicates": lambda row: row["text"] in known("text"),
    }
    by_check = {finding.check: finding for finding in result.findings}
    for check, test in tests.items():
        rows = [number for number, row in enumerate(other, 1) if test(row)]
        assert counts(result).get(check, 0) == len(rows)
        shown = [example.row for example in by_check[check].examples] if rows else []
        assert shown[:1] == rows[:1] and set(shown) <= set(rows)
    by_chance = [int(note.message.split()[0]) for note in result.notes if "chance" in note.message]
    assert counts(result).get("equal_rows", 0) + sum(by_chance) == sum(r in train for r in other)
    for example in by_check["equal_rows"].examples if "equal_rows" in by_check else ():
        assert train.index(other[example.row - 1]) + 1 == example.train_row


def correlated_flags(draw, rows):
    patterns = draw.random((50, 30)) < 0.5
    flags = patterns[draw.integers(50, size=rows)] ^ (draw.random((rows, 30)) < 0.02)
    return {f"flag{number}": column for number, column in enumerate(flags.T)}


def catalogue(draw, rows):
    items = draw.integers(rows // 2, size=rows)
    facts = {f"fact{number}": draw.random(rows)[items] for number in range(5)}
    return {"item": items, **facts, "stars": draw.integers(5, size=rows)}


HONEST = {
    "few values": lambda draw, rows: {name: draw.integers(4, size=rows) for name in "abc"},
    "sparse values": lambda draw, rows: {name: draw.integers(30, size=rows) for name in "abc"},
    "skewed values": lambda draw, rows: {name: draw.zipf(1.5, rows) for name in "abc"},
    "a number": lambda draw, rows: {"a": draw.integers(10 * rows, size=rows)},
    "correlated flags": correlated_flags,
    "catalogue": catalogue,
    "null rows": lambda draw, rows: {
        name: pa.array(draw.random(rows), mask=np.arange(rows) % 7 == 0) for name in "abcd"
    },
}


@pytest.mark.parametrize("kind", HONEST)
@pytest.mark.parametrize("rows", [200, 5000])
def test_rows_that_are_equal_by_chance_are_no_finding(kind, rows):
    result = audited(*split(HONEST[kind](np.random.default_rng(0), rows), rows // 5))
    assert not result.findings
    assert rows == 200 or "may by chance" in result.notes[0].message


def test_one_copy_of_a_rare_row_is_a_finding():
    draw = np.random.default_rng(0)
    for columns in (
        {name: draw.random(300) for name in "abc"},
        {"text": [prose(seed, 8) for seed in range(300)]},
        {"messages": [[{"content": prose(seed, 8)}] for seed in range(300)]},
        {"ids": draw.integers(100, size=(300, 16)).tolist()},
    ):
        table = pa.table(columns)
        (finding,) = audited(table[:251], table[250:]).findings
        assert [(e.row, e.train_row) for e in finding.examples] == [(1, 251)]


def test_oversampling_before_a_random_split_is_a_finding():
    draw = np.random.default_rng(0)
    table = pa.table({name: draw.random(1000) for name in "abc"})
    rows = draw.permutation([*range(1000), *list(range(100)) * 5])
    copies = np.isin(rows[:300], rows[300:]).sum()
    assert counts(audited(*split(table.take(rows), 300))) == {"equal_rows": copies}


def test_rows_that_are_divided_on_disk_give_the_same_findings(resize):
    draw = np.random.default_rng(0)
    table = pa.table({"user": draw.integers(900, size=600), "text": list(map(prose, range(600)))})
    in_memory = audited(table[:400], table[300:], key=["user"])
    resize(batch=4096, partition=3000, buckets=7)
    on_disk = audited(table[:400], table[300:], key=["user"])
    assert counts(on_disk) == counts(in_memory) and counts(on_disk)["equal_rows"] == 100
    assert [f.examples for f in on_disk.findings] == [f.examples for f in in_memory.findings]


def test_more_common_rows_than_chance_gives_are_a_finding():
    table = pa.table(HONEST["sparse values"](np.random.default_rng(0), 1000))
    assert counts(audited(table[:850], table[750:]))["equal_rows"] >= 100


def test_a_small_copy_is_a_finding_whatever_stands_for_null():
    train = {"name": ["a", "", "c"], "size": [1.0, 2.0, float("nan")]}
    assert counts(audited(train, {"size": [1, 2, None], "name": ["a", None, "c"]})) == {
        "equal_rows": 3
    }


def test_the_last_bit_of_a_fraction_does_not_hide_a_copy():
    train, copy = [-87.721559063, 0.5, 2.0**52], [-87.72155906299999, 0.5, 2.0**52]
    assert counts(audited({"x": train}, {"x": copy})) == {"equal_rows": 3}
    assert not audited({"x": train}, {"x": [*copy[:2], 2.0**52 + 1]}).findings


DAY = datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ([1, 2], [1.0, 2.5]),
        ([1, 2], ["1", "02"]),
        ([True, True], [1, 2]),
        ([2**24, 2**24 + 3], pa.array([2.0**24, 2.0**24 + 4], pa.float32())),
        ([decimal.Decimal("1.10"), decimal.Decimal(2)], [1.1, 2.1]),
        ([DAY.date()], [DAY, DAY.replace(hour=1)]),
        ([{"a": 1, "b": "x"}], [{"b": "x", "a": 1.0}, {"b": None, "a": 1.0}]),
        ([[[1], []]], [[[1.0], []], [[], [1.0]]]),
        (
            pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())),
            pa.array([[("k", 1)], [("k", 2)]], pa.map_(pa.string(), pa.int8())),
        ),
        (pa.array(['{"a":1}'], pa.json_()), ['{"a":1}', "{}"]),
    ],
)
def test_values_are_equal_across_types(train, other):
    (finding,) = audited({"k": train}, {"k": other}, key=["k"]).findings
    assert (finding.rows, finding.examples[0].row) == (1, 1)


def test_a_key_of_two_columns_is_shared_only_as_a_whole():
    train, other = {"a": [1, 2, 3], "b": [1, 2, None]}, {"a": [1, 2, 3], "b": [2, 2, None]}
    assert counts(audited(train, other, key=["a,b"])) == {"shared_keys": 1}


def test_times_may_be_texts_and_may_touch():
    train, later = {"t": [DAY]}, {"t": ["2026-01-02", "2026-01-03T10:00", None]}
    assert not audited(train, later, time="t").findings
    assert counts(audited(later, train, time="t")) == {"overlapping_times": 1}


def test_edited_texts_are_found_and_a_shared_template_is_not():
    texts = [f"{prose('template', 50)} {prose(seed, 50)}" for seed in range(1000)]
    edited = [text.upper().rpartition(" ")[0] + " new words" for text in texts[:40]]
    result = audited({"text": texts[:800]}, {"text": [*texts[800:], *edited, "hi"]}, text="text")
    assert counts(result) == {"near_duplicates": 40}
    assert (result.findings[0].examples[0].row, result.findings[0].examples[0].train_row) == (
        201,
        1,
    )
    assert "1 of 241 rows" in result.notes[0].message


def leaking(result):
    return [finding.columns[0] for finding in result.findings if finding.check == "label"]


@pytest.mark.parametrize("rate", [0.5, 0.03])
@pytest.mark.parametrize("has_label", [True, False])
def test_columns_that_give_a_class_away(rate, has_label):
    draw, rows = np.random.default_rng(0), 5000
    score = draw.random(rows)
    label = score < rate
    ids = [f"id{number}" for number in range(rows)]
    columns = {
        "label": label,
        "id": ids,
        "number": draw.permutation(rows),
        "constant": np.zeros(rows),
        "nothing": pa.nulls(rows),
        "useful": score + draw.normal(0, 0.1, rows),
        "score": score,
        "reason": pa.array(ids, mask=~label),
        "meta": [{"status": "closed" if value else "open", "x": 1} for value in label],
        "tags": [["refund"] if value else [] for value in label],
    }
    train, other = split(columns, 2000)
    other = other if has_label else other.drop_columns("label")
    wanted = ["score", "reason", "meta.status", "tags"]
    assert leaking(audited(train, other, label="label")) == wanted


def test_columns_that_give_a_number_away():
    draw = np.random.default_rng(0)
    price = draw.lognormal(size=2000)
    noise = {f"noise{number}": draw.random(2000) for number in range(40)}
    columns = {"price": price, "useful": price * draw.lognormal(0, 0.3, 2000), **noise}
    train, other = split(columns | {"tax": np.round(price * 0.2, 3)}, 400)
    assert leaking(audited(train, other, label="price")) == ["tax"]
    assert leaking(audited(train, other.drop_columns("tax"), label="price")) == ["tax"]


def test_a_key_that_memorises_the_label_is_no_finding_in_a_split_by_key():
    draw = np.random.default_rng(0)
    users = draw.permutation(200).repeat(10)
    columns = {"user": users, "name": users.astype(str), "y": draw.integers(2, size=200)[users]}
    assert not audited(*split(columns, 500), label="y").findings


def test_too_few_labels_are_not_judged():
    result = audited({"x": [0, 1] * 5, "y": [0, 1] * 5}, {"x": [0, 1], "y": [0, 1]}, label="y")
    assert not result.findings and "too few rows" in result.notes[-1].message


def test_the_sample_is_bounded_and_ignores_batches_and_repeats(resize):
    resize(profiled_values=50)
    sample = RowSample(1)
    for batch in np.split(np.random.default_rng(0).permutation(2000).astype(np.uint64) // 2, 40):
        sample.add(batch, batch[None])
    assert sample.words().tolist() == [list(range(50))]
