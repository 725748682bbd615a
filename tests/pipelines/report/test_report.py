import base64
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest

from recordmill.pipelines.report import profile
from tests.docs import in_process

SCRIPT = "<script>document.title='owned'</script>"
NAME = "<img src=x onerror=alert(1)>$x^{"


class Page(HTMLParser):
    """Each element as its tag, its attributes and the text that follows its start."""

    def __init__(self, file):
        super().__init__()
        self.elements = []
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append([tag, dict(attributes), ""])

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][2] += data

    def texts(self, name):
        """Of the elements with this tag or class."""
        return [
            text.strip()
            for tag, attributes, text in self.elements
            if name in (tag, *attributes.get("class", "").split())
        ]


@pytest.fixture
def pages(job):
    """Writes two.html, which compares two datasets, and one.html, which has a reject."""
    common = {NAME: [SCRIPT, "plain"] * 100, "tags": [[1, 2], [3]] * 100}
    train = job.through(job.parquet(x=[1.0, None, 2.0, 3.0] * 50, **common), to="tfrecord")
    other = job.through(job.parquet(x=[50.0, float("nan")] * 100, **common), to="jsonl")
    (job.folder / "bad.csv").write_text("x\n1\n<b>two</b>\n")
    bad = job.through(
        {"type": "read_csv", "path": "bad.csv", "schema": {"x": "int64"}, "max_bad_rows": 1}
    )
    for paths, page in ([train, other], "two.html"), ([bad], "one.html"):
        code, _, errors = in_process.run("report", *paths, "-o", page)
        assert code == 0, errors


@pytest.mark.slow
def test_the_page_as_parsed(job, pages):
    page = Page(job.folder / "two.html")
    attributes = [own for _, own, _ in page.elements]
    assert not page.texts("script") and not any("onerror" in own for own in attributes)
    assert page.texts("h3")[-3:] == ["x", NAME, "tags"] and SCRIPT in page.texts("value")
    assert page.texts("a") == ["x"] and len(page.texts("much")) == 1
    assert page.texts("null-rate")[0] == "25.0%"
    assert [own.get("alt") for own in attributes].count("Histogram of list length") == 1
    (link,) = (own["href"] for own in attributes if "href" in own)
    assert link in [f"#{own['id']}" for own in attributes if "id" in own]
    charts = [own["src"].partition(",") for own in attributes if "src" in own]
    assert {start for start, _, _ in charts} == {"data:image/svg+xml;base64"}
    assert all(
        ElementTree.fromstring(base64.b64decode(own)).tag[-3:] == "svg" for *_, own in charts
    )
    page = Page(job.folder / "one.html")
    assert page.texts("summary") == ["Rejects: 1 in x"] and not page.texts("b")


@pytest.mark.judged
def test_the_page_in_a_browser(job, pages):
    from playwright.sync_api import sync_playwright

    chromium = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    assert chromium, "this test needs Chromium on the PATH"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((job.folder / "two.html").as_uri())
        assert "owned" not in page.title() and page.locator("script, [onerror]").count() == 0
        assert page.locator(".column h3").all_inner_texts() == ["x", NAME, "tags"]
        assert SCRIPT in page.locator(".value").all_inner_texts()
        assert page.locator("#different a").all_inner_texts() == ["x"]
        colour = "bar => getComputedStyle(bar).backgroundColor"
        assert page.locator(".drift > div").evaluate(colour) == "rgb(192, 48, 26)"
        assert page.locator(".null-rate").first.inner_text() == "25.0%"
        assert page.get_by_alt_text("Histogram of list length").count() == 1
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert len([url for url in requests if not url.startswith("data:")]) == 1
        page.goto((job.folder / "one.html").as_uri())
        assert page.locator("summary").inner_text() == "Rejects: 1 in x"


def test_the_sample_is_bounded_and_even(resize):
    resize(profiled_values=2000)
    sample = profile.Sample()
    for start in range(0, 100_000, 5000):
        sample.add(pa.array(np.arange(start, start + 5000)))
    counts = np.bincount(sample.values.to_numpy() // 25_000)
    assert counts.sum() == 2000 and np.abs(counts - 500).max() < 70
