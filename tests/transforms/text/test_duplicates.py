import itertools
import random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import recordmill
from recordmill import ConfigError, DataError, transforms
from recordmill.io_connectors import ParquetSink, ParquetSource
from recordmill.transforms.text.columns import grams_of
from recordmill.transforms.text.decontaminate import Decontaminate
from tests.support import documents
from tests.support.workbench import contents, values
from tests.transforms.text.test_quality import CHINESE, JAPANESE

NEAR = {"type": "deduplicate_near"}


def words(draw, count):
    return [f"w{draw.randrange(10**9)}" for _ in range(count)]


def kept(job, texts, split_bytes=None, **options):
    reader = job.csv(id=range(len(texts)), text=texts, split_bytes=split_bytes)
    return values(job.through(reader, NEAR | options))


@pytest.mark.slow
@pytest.mark.parametrize(("bands", "rows"), [(14, 8), (20, 5)])
def test_planted_copies_are_found_at_the_rate_that_the_bands_predict(job, bands, rows):
    draw, pairs, grams = random.Random(bands), 1500, 120
    texts, plan = [], [60, 80, 90, 100, 107, 114]
    for shared in plan:
        for _ in range(pairs):
            one = words(draw, grams + 4)
            texts += [" ".join(one), " ".join(one[: shared + 4] + words(draw, grams - shared))]
    gone = set(range(len(texts))) - set(kept(job, texts, 1 << 20, bands=bands, rows=rows))
    assert all(number % 2 for number in gone), "a document with no earlier copy was dropped"
    for group, shared in enumerate(plan):
        similarity = shared / (2 * grams - shared)
        chance = 1 - (1 - similarity**rows) ** bands
        found = sum(number // (2 * pairs) == group for number in gone)
        print(f"similarity {similarity:.2f}: {found / pairs:.3f} found, {chance:.3f} predicted")
        assert stats.binomtest(found, pairs, chance).pvalue > 0.001


def clusters_of(texts, ngram, bands, rows):
    numbers, (keys, _) = grams_of(pa.array(texts), ngram).bands(bands, rows)
    cluster = list(range(len(texts)))
    own = dict(zip(numbers.tolist(), map(set, keys.reshape(-1, bands).tolist()), strict=True))
    for one, other in itertools.combinations(own, 2):
        if own[one] & own[other]:
            low, high = sorted([cluster[one], cluster[other]])
            cluster = [low if found == high else found for found in cluster]
    return cluster


def firsts_of_clusters(*arguments):
    return sorted(set(clusters_of(*arguments)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_matches_join_transitively_and_the_first_stays(job, seed, resize):
    resize(band_block=1)
    draw = random.Random(seed)
    texts = [" ".join(f"w{draw.randrange(500)}" for _ in range(3)) for _ in range(300)]
    wanted = firsts_of_clusters(texts, 1, 2, 1)
    assert 20 < len(wanted) < 200
    assert kept(job, texts, 500 if seed % 2 else None, ngram=1, bands=2, rows=1) == wanted


@pytest.mark.slow
def test_spelling_does_not_hide_a_copy(job):
    one = "Don't stop at the Café Ödön, ΟΔΟΣ 12 — it’s closed"
    others = ["DONT STOP at the cafe odon: οδος １２, its\nclosed!", "don’t stop at the cafe\u0301"]
    texts = [one, others[0], one.replace("12", "13"), others[1], "too short", "too short", ""]
    assert kept(job, texts, bands=2, rows=32) == [0, 2, 3, 4, 5, 6]
    assert job.summary.steps[1]["rows_too_short"] == 3


@pytest.mark.slow
def test_text_without_spaces(job):
    thai = "วันนี้อากาศดีมากพวกเราจึงออกไปเดินเล่นที่สวนสาธารณะใกล้บ้านและซื้อผลไม้กลับมาฝากคุณยาย"
    long = [CHINESE, JAPANESE, thai + thai[::-1] + thai[::2]]
    assert kept(job, [*long, *(text[1:] for text in long)]) == [0, 1, 2]


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_bytes(job):
    texts = [documents.prose(seed % 40) + f" Page {seed}." for seed in range(200)]
    reader = job.csv(id=range(200), text=texts, split_bytes=20_000)
    outputs = []
    for workers in (1, 2):
        steps = reader, {"type": "deduplicate", "dropped": f"same{workers}"}
        out = job.through(*steps, NEAR | {"dropped": f"near{workers}"}, workers=workers)
        outputs.append([contents(folder) for folder in (out, f"near{workers}")])
    assert outputs[0] == outputs[1]
    assert values(out) == list(range(40)) and values("near2") == list(range(40, 200))
    assert set(values("near2", "reason")) == {"near_duplicate"} and not values("same2")


def decontaminated(job, texts, items, **options):
    evals = job.parquet("evals.parquet", **items) | {"name": "evals"}
    step = {"type": "decontaminate", "against": "evals", "dropped": "seen", **options}
    reader = job.parquet(id=range(len(texts)), text=texts)
    return values(job.through(evals, reader, step, write={"if_exists": "overwrite"}))


@pytest.mark.slow
def test_decontaminate_agrees_with_a_set_of_word_runs(job):
    draw = random.Random(0)
    items, texts = (
        [draw.choices("abcdef", k=draw.randrange(12)) for _ in range(count)] for count in (30, 400)
    )

    def runs(own):
        return {tuple(own[start : start + 4]) for start in range(len(own) - 3)}

    known = set().union(*map(runs, items))
    wanted = [number for number, own in enumerate(texts) if not runs(own) & known]
    spelt = [draw.choice([", ", "\n", " - "]).join(own).upper() for own in texts]
    questions, short = {"q": list(map(" ".join, items))}, sum(0 < len(own) < 4 for own in items)
    with pytest.raises(DataError, match=f"{short} item.s. have no text of 4 words.*short_items"):
        decontaminated(job, spelt, questions, ngram=4)
    assert decontaminated(job, spelt, questions, ngram=4, short_items="skip") == wanted
    assert 100 < len(wanted) < 350
    assert f"cannot look for {short} text(s) of 'q'" in job.summary.warnings[0]


@pytest.mark.slow
def test_decontaminate_finds_short_items_whole_wherever_they_lie(job):
    draw = random.Random(0)
    items = [words(draw, length) for length in range(7, 16)]
    # The kernel reads 256 words at a time, so some copies lie across two blocks.
    texts = [
        words(draw, before) + copy + words(draw, after)
        for item in items
        for copy in (item, item[1:], item[:-1])
        for before in (0, 3, *range(254, 270), 520)
        for after in (0, 20)
    ]
    texts += [items[2] + items[-1], items[-1] + items[2]]
    spelt, questions = list(map(" ".join, texts)), {"q": list(map(" ".join, items))}

    def first_match(text, min_words):
        sought = [item[at : at + 13] for item in items for at in range(max(len(item) - 12, 1))]
        runs = [" ".join(run) for run in sought if len(run) >= min_words]
        return min((run for run in runs if run in text), key=text.index, default=None)

    for min_words, options in (8, {"short_items": "skip"}), (7, {"min_words": 7}):
        matches = [first_match(text, min_words) for text in spelt]
        wanted = [number for number, match in enumerate(matches) if not match]
        dropped = f"seen{min_words}"
        assert decontaminated(job, spelt, questions, dropped=dropped, **options) == wanted
        assert values(dropped, "match") == list(filter(None, matches))
    with pytest.raises(DataError, match="1 item.s. have no text of 8 words.*min_words"):
        decontaminated(job, spelt, questions)


def test_only_results_that_short_items_can_change_are_stale():
    schema = pa.schema({"text": pa.string()})
    options = [{}, {"ngram": 8}, {"min_words": 13}]
    steps = [Decontaminate(**given) for given in options]
    assert [step.bind(schema, schema).revision for step in steps] == [2, 1, 1]


@pytest.mark.slow
def test_decontaminate_looks_into_lists_and_shows_the_match(job):
    texts = ["So: what's the CAPITAL of Perú? Lima.", "one red big apple", None, "见" + CHINESE]
    items = {
        "question": ["Whats the capital of Peru", CHINESE[11:40]],
        "choices": [[{"text": "a red big apple pie"}], None],
        "answer": [1, 2],
    }
    assert decontaminated(job, texts, items, ngram=3) == [2]
    assert values("seen", "match")[:2] == ["what's the CAPITAL", "red big apple"]
    assert decontaminated(job, texts, items, ngram=3, against_columns="choices") == [0, 2, 3]
    for kind, value in {
        pa.json_(): '{"q": "red\\nbig apple"}',
        pa.map_(pa.string(), pa.string()): [("q", "red big apple")],
    }.items():
        assert decontaminated(job, texts, {"x": pa.array([value], kind)}, ngram=3) == [0, 2, 3]
    with pytest.raises(ConfigError, match="column 'answer' is int64"):
        decontaminated(job, texts, items, against_columns="answer")
    with pytest.raises(ConfigError, match="'against': this key is required"):
        job.through(job.parquet(text=texts), {"type": "decontaminate"})


@given(st.lists(st.sampled_from(["a", "Bb", "é", "it's", "7"]), max_size=9), st.integers(1, 128))
def test_a_gram_has_one_hash_wherever_it_lies(pattern, n):
    own = pattern * 70
    hashes, (count,) = grams_of(pa.array([" - ".join(own)]), n).hashes()
    alone = [" ".join(own[start : start + n]) for start in range(len(own) - n + 1)]
    assert count == len(own)
    assert hashes.tolist() == grams_of(pa.array(alone, pa.string()), n).hashes()[0].tolist()
    assert len(set(hashes.tolist())) == len(set(alone))


@pytest.mark.slow
def test_the_steps_in_python(job):
    texts = ["one two three", "one two three!", "four five six", "seven eight nine"]
    sources = job.parquet(text=texts), job.parquet("evals.parquet", q=["Four, five"])
    with recordmill.pipeline() as pipeline:
        pages, items = (
            pipeline | f"read {n}" >> transforms.Read(ParquetSource(path=own["path"]))
            for n, own in enumerate(sources)
        )
        distinct = pages | transforms.DeduplicateNear(ngram=2, dropped="near")
        unseen = (distinct, items) | transforms.Decontaminate(ngram=2)
        mixed = (unseen, pages) | transforms.Mix(weights={"a": 1, "b": 2}, shuffle=False)
        _ = mixed | transforms.Write(ParquetSink(path="out"))
    assert values("out", "text") == [texts[0], texts[3], *texts]
    assert values("near", "text") == [texts[1]]
