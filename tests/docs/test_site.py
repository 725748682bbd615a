"""The manual builds in strict mode, its reference is current, and the links around it hold."""

import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from markdown.extensions.toc import slugify

from recordmill.cli import reference
from tests.docs.pages import ROOT


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.loads, self.links, self.text, self._in_code = [], [], "", 0
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self._in_code += tag in ("code", "script")
        places = [value for name, value in attributes if name in ("href", "src") and value]
        (self.links if tag == "a" else self.loads).extend(places)

    def handle_endtag(self, tag):
        self._in_code -= tag in ("code", "script")

    def handle_data(self, data):
        self.text += "" if self._in_code else data


@pytest.mark.slow
def test_the_site_builds_in_strict_mode_and_needs_no_other_host(tmp_path):
    words = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for source in (ROOT / "docs").rglob("*.md"):
        file = tmp_path / source.relative_to(ROOT / "docs").with_suffix(".html")
        page = Page(file)
        local = [link for link in page.links if not re.match("https?:|#", link)]
        for place in [*page.loads, *local]:
            assert (file.parent / place.partition("#")[0]).exists(), (source, place)
        # What Markdown took for neither a table nor a block of code.
        assert not re.search(r"\|---|```", page.text), source
    linked = tmp_path / "source/examples/serve.py.txt"
    assert linked.read_bytes() == (ROOT / "examples/serve.py").read_bytes()


def test_the_reference_is_current():
    for name, text in reference.pages().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "run `make docs`"


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_links_from_outside_the_manual(name):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / name).read_text("utf-8"))
    assert links
    for path, anchor in links:
        file = ROOT / (path or name)
        assert file.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [slugify(heading, "-") for heading in headings], (path, anchor)
