import shutil

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

from recordmill.pipelines.report import profile
from tests.workbench import command

SCRIPT = "<script>document.title='owned'</script>"
NAME = "<img src=x onerror=alert(1)>$x^{"


@pytest.mark.browser
def test_the_page_in_a_browser(job):
    common = {NAME: [SCRIPT, "plain"] * 100, "tags": [[1, 2], [3]] * 100}
    train = job.through(job.parquet(x=[1.0, None, 2.0, 3.0] * 50, **common), to="tfrecord")
    other = job.through(job.parquet(x=[50.0, float("nan")] * 100, **common), to="jsonl")
    (job.folder / "bad.csv").write_text("x\n1\n<b>two</b>\n")
    bad = job.through(
        {"type": "read_csv", "path": "bad.csv", "schema": {"x": "int64"}, "max_bad_rows": 1}
    )
    for paths, page in ([train, other], "two.html"), ([bad], "one.html"):
        done = command("report", *paths, "-o", page)
        assert done.returncode == 0, done.stderr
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


def test_the_sample_is_bounded_and_even(monkeypatch):
    monkeypatch.setattr(profile, "SAMPLE_VALUES", 2000)
    sample = profile.Sample()
    for start in range(0, 100_000, 5000):
        sample.add(pa.array(np.arange(start, start + 5000)))
    counts = np.bincount(sample.values.to_numpy() // 25_000)
    assert counts.sum() == 2000 and np.abs(counts - 500).max() < 70
