"""Shared, reserved and growing ids, against a plain model."""

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from recordmill.engine.compute._text_table import TextIndex
from tests.support.tiny_sizes import resized
from tests.support.workbench import Workbench, values

WORDS = st.sampled_from(["a", "b", "c", "d", "", "<pad>", 'é",\n', "longer than eight bytes"])
DAY = st.lists(st.tuples(st.none() | WORDS, st.lists(WORDS, max_size=3)), min_size=1, max_size=12)
FIT = {"type": "vocabulary", "fit_on": "read_parquet"}


@pytest.mark.slow
@settings(max_examples=25)
@given(
    days=st.lists(DAY, min_size=2, max_size=3),
    endings=st.lists(st.sampled_from(["json", "parquet"]), min_size=3, max_size=3),
    reserved=st.sampled_from([0, 2, ["<pad>", "<mask>"]]),
    unknown=st.sampled_from(["first", "last"]),
    min_count=st.integers(1, 2),
    top_k=st.none() | st.integers(1, 5),
    compact=st.booleans(),
)
def test_ids_never_move(tmp_path_factory, days, endings, compact, **options):
    job = Workbench(tmp_path_factory.mktemp("days"))
    reserved, top_k = options["reserved"], options["top_k"] or 99
    slots = list(reserved) if isinstance(reserved, list) else [object()] * reserved
    slots += [None] if options["unknown"] == "first" else []
    listed, earlier = 0, None
    for number, (day, ending) in enumerate(zip(days, endings, strict=False)):
        counts = Counter(item for item, _ in day if item is not None and item not in slots)
        new = sorted(counts, key=lambda word: (-counts[word], word))
        new = [word for word in new if counts[word] >= options["min_count"]][: top_k - listed]
        slots += new + ([] if None in slots else [None])
        listed += len(new)

        def id_of(word, slots=slots):
            return slots.index(word if word in slots else None)

        items, seen = zip(*day, strict=True)
        reader = job.parquet(
            item=pa.array(items, pa.string()), seen=pa.array(seen, pa.list_(pa.string()))
        )
        path = job.folder / f"{number}.{ending}"
        step = (
            FIT | options | {"shared": {"all": ["item", "seen"]}, "path": path, "extend": earlier}
        )
        with resized(compact_vocabulary_values=0 if compact else 99):
            assert job.table(reader, step).to_pydict() == {
                "item": [None if word is None else id_of(word) for word in items],
                "seen": [list(map(id_of, words)) for words in seen],
            }
        earlier = path


@pytest.mark.slow
@given(st.lists(st.text(max_size=12), unique=True), st.lists(st.none() | st.text(max_size=12)))
def test_the_compact_index(texts, others):
    texts = [*texts, *(f"a filler of some length, {n}" for n in range(300))]
    index, array = TextIndex(len(texts)), pa.array(texts)
    index.number(array[:7], 1)
    index.number(array[7:], 8)
    asked = [None, *others, *texts]
    wanted = [texts.index(text) + 1 if text in texts else 0 for text in asked]
    assert index.find(pa.array(asked)[1:]).tolist() == wanted[1:]
    with pytest.raises(ValueError, match="full"):
        index.number(array, len(texts) + 1)


@pytest.mark.slow
def test_a_file_of_version_1_is_extended_and_a_new_column_joins_it(job):
    job.through(job.parquet(x=[7, 7, 5]), FIT | {"columns": "x", "unknown": "last", "path": "a"})
    assert json.loads(Path("a").read_text())["format_version"] == 1
    step = FIT | {
        "shared": {"g": ["x", "y"]},
        "unknown": "last",
        "extend": "a",
        "path": "b.parquet",
    }
    table = job.table(job.parquet(x=[10, 9, 5], y=[7, 1, 9]), step)
    assert table.to_pydict() == {"x": [4, 3, 1], "y": [0, 2, 3]}
    assert pq.read_table("b.parquet")["value"].to_pylist() == ["7", "5", "9", "10"]
    header = json.loads(pq.read_schema("b.parquet").metadata[b"recordmill"])
    assert header["columns"]["y"] == {"size": 4, "group": "g", "num_ids": 5, "unknown_id": 2}


@pytest.mark.slow
def test_a_file_that_grows_in_place(job):
    step = FIT | {"columns": "x", "extend": "v.json", "extend_required": False, "path": "v.json"}
    job.through(job.parquet(x=["b"]), step)
    assert "start afresh" in job.summary.warnings[0]
    steps = job.parquet(x=["a", "a", "b"]), step, {"type": "write_parquet", "path": "second"}
    assert job.run(*steps).warnings == [] and values("second", "x") == [2, 2, 1]
    assert job.run(*steps).status == "up_to_date"


@pytest.mark.slow
def test_the_rows_to_fit_on_need_only_the_counted_column(job):
    catalogue = job.parquet("items.parquet", item=[3, 4]) | {"name": "items"}
    step = {"type": "vocabulary", "fit_on": "items", "shared": {"g": ["item", "seen"]}}
    table = job.table(catalogue, job.parquet(item=[4], seen=[[3, 9]]), step)
    assert table.to_pylist() == [{"item": 2, "seen": [1, 0]}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reserved": 1}, "would move its ids"),
        ({"unknown": "last"}, "would move its ids"),
        ({"shared": {"g": ["x", "y"]}}, "had ids of their own"),
        ({"shared": {"g": "x", "h": "x"}}, "in two groups"),
        ({"shared": {"y": "x"}}, "Rename the group"),
        ({"extend": "none.json"}, "extend_required: false"),
        ({"fit_on": None, "path": "v.json"}, "needs `fit_on`"),
        ({"fit_on": None, "path": "v.json", "extend": None, "shared": {"g": ["x", "y"]}}, "share"),
        ({"reserved": ["a", "a"]}, "twice"),
    ],
)
def test_what_would_move_ids_is_refused(job, change, message):
    reader, step = job.parquet(x=["a"], y=["b"]), FIT | {"columns": ["x", "y"]}
    job.through(reader, step | {"path": "v.json"})
    with pytest.raises(ConfigError, match=message):
        job.through(reader, step | {"extend": "v.json"} | change)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v.json", "v.parquet"])
def test_a_cut_file_is_not_extended(job, name):
    reader, step = job.parquet(x=list("abcdef")), FIT | {"columns": "x"}
    job.through(reader, step | {"path": name})
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: content.rindex(b"\n{" if "json" in name else b"PAR1")])
    with pytest.raises(DataError, match="damaged"):
        job.through(reader, step | {"extend": name})


@pytest.mark.slow
def test_unknown_rates(job):
    step = FIT | {"columns": ["x", "y"], "min_count": 2, "path": "v.json"}
    job.through(job.parquet(x=["a", "a", "b", None], y=[[1], [1], [], []]), step)
    assert job.summary.steps[1]["unknown_rates"] == {"x": 1 / 3, "y": 0}
    assert job.summary.warnings == []
    later = job.parquet(x=["a", "a", None], y=[[1, 2], [1, 1], None])
    applied = {"type": "vocabulary", "path": "v.json"}
    job.through(later, applied)
    assert "does not know 25% of 'y'." in job.summary.warnings[0]
    job.through(later, applied | {"max_unknown_rate": 0.25})
    assert job.summary.warnings == []
    with pytest.raises(DataError, match="25% of 'y', which is above max_unknown_rate"):
        job.through(later, applied | {"max_unknown_rate": 0.2}, {"type": "limit", "rows": 1})


@pytest.mark.slow
@pytest.mark.parametrize("on_eval", ["own fit", "none", "same fit"])
def test_parts_that_are_encoded_differently(job, on_eval):
    split = {"type": "split", "where": {"train": "n < 2", "eval": "otherwise"}}
    fit = {"type": "vocabulary", "columns": "x", "fit_on": "split.train"}
    other = {
        "own fit": fit | {"fit_on": "split.eval"},
        "none": {"type": "filter", "where": "true"},
        "same fit": fit | {"max_unknown_rate": 0},
    }[on_eval]

    def run(split):
        return job.run(
            job.parquet(n=[0, 1, 2], x=["a", "b", "b"]),
            split,
            *(fit | {"input": "split.train"}, {"type": "write_parquet", "path": "train"}),
            *(other | {"input": "split.eval"}, {"type": "write_parquet", "path": "eval"}),
        )

    if on_eval != "same fit":
        with pytest.raises(ConfigError, match="make 'x' in different ways.*fit_on"):
            run(split)
        split["allow_leak"] = "parts_differ"
    assert run(split).warnings == []


@pytest.mark.slow
def test_hashing_an_inferred_column_warns_until_it_is_declared(job):
    reader, step = job.csv(zip=[61639]), {"type": "hash", "columns": "zip", "buckets": 9}
    job.through(reader, step)
    assert "Declare the type" in job.summary.warnings[0]
    job.through(reader | {"schema": {"zip": "string"}}, step)
    assert job.summary.warnings == []
