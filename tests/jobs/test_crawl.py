"""The job `crawl`, on its sample and beside datatrove."""

import html
import random

import pytest

import recordmill
from recordmill.cli.samples import files
from recordmill.cli.samples.by_job import SAMPLES
from recordmill.cli.samples.crawl import as_html, response
from tests.support import documents, text_judges
from tests.support.crawls import record
from tests.support.own_models import CLASSIFIER
from tests.support.workbench import values
from tests.transforms.text.test_languages import PROSE

pytestmark = pytest.mark.slow


@pytest.fixture
def run(job):
    sample = SAMPLES["crawl"]()
    files.write(job.folder, sample.files)

    def run(output="out", **params):
        # One worker needs no process, and so loads the language model once for all tests.
        recordmill.run("crawl", sample.params | {"output": output} | params, workers=1)
        return recordmill.open_dataset(f"{output}/train").to_arrow()

    return run


def write_crawl(path, texts):
    """Every 25th page is on a blocked host. Gives the URLs."""
    urls = [
        f"https://{'www' if n % 25 else 'ads'}.example.org/{path}/{n}" for n in range(len(texts))
    ]
    pages = (as_html(html.escape(text, quote=False)).encode() for text in texts)
    with open(path, "wb") as file:
        file.writelines(map(response, range(len(urls)), urls, pages))
    return urls


def numbers(table):
    return sorted(int(url.rpartition("/")[2]) for url in table["url"].to_pylist())


def test_the_sample_with_and_without_its_blocklist(run):
    table = run()
    assert numbers(table) == [number for number in range(60) if number % 20]
    assert {"id", "url", "input_ids"} <= set(table.column_names)
    text = "".join(table["text"].to_pylist())
    assert text.count("[EMAIL]") == 1 and "@" not in text and "rights reserved" not in text
    assert numbers(run("all", blocklist="")) == list(range(60))


def test_a_model_scores_and_drops(run, generated_models):
    table = run(model=CLASSIFIER, label="fair", min_score=0)
    scores = dict(zip(table["url"].to_pylist(), table["score"].to_pylist(), strict=True))
    least = sum(sorted(scores.values())[20:22]) / 2
    kept = run("best", model=CLASSIFIER, label="fair", min_score=least)["url"].to_pylist()
    assert set(kept) == {url for url, score in scores.items() if score >= least} != scores.keys()


def test_a_later_crawl_loses_what_the_index_holds(run):
    texts = [documents.prose(seed) for seed in range(9)]
    urls = write_crawl("a.warc.gz", texts[:6])
    write_crawl("b.warc.gz", texts[3:])
    assert numbers(run("a", input="a.warc.gz", index="index")) == list(range(len(urls)))
    assert numbers(run("b", input="b.warc.gz", index="index")) == [3, 4, 5]
    assert values("b/dropped/near_duplicates", "duplicate_of") == [
        f"<urn:uuid:00000000-0000-0000-0000-00000000000{number}>" for number in (3, 4, 5)
    ]


def test_wet_files_in_ten_languages(job, run):
    pages = [record(text.encode(), "conversion", code) for code, text in PROSE.items()]
    (job.folder / "a.wet").write_bytes(b"".join(pages))
    table = run(input="a.wet", method="")
    assert sorted(table["language"].to_pylist()) == sorted(PROSE)


@pytest.mark.judged
def test_datatrove_keeps_the_same_pages(job, run):
    draw, texts = random.Random(0), [*documents.spoilt(120), *map(documents.prose, range(100))]
    texts += [*PROSE.values(), *(f"{text}\nShare this story." for text in draw.sample(texts, 20))]
    write_crawl("a.warc.gz", texts)
    (job.folder / "hosts.txt").write_text("ads.example.org")
    ours = set(run(input="a.warc.gz", blocklist="hosts.txt", languages="en")["id"].to_pylist())
    place = job.folder / "crawl"
    place.mkdir()
    (job.folder / "a.warc.gz").rename(place / "a.warc.gz")
    question = str(place), str(job.folder / "theirs"), ["ads.example.org"], "resiliparse"
    theirs = set(text_judges.ask(text_judges.datatrove_crawl, *question))
    assert len(texts) / 5 < len(theirs) < len(texts) * 4 / 5
    assert len(ours ^ theirs) <= 0.02 * len(texts)
