"""A MkDocs hook: a file of the checkout that a page links to goes into the site, as text.

So a link such as `../examples/serve.py` works both in the repository and in the built manual.
"""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).resolve().parents[2]
_UPWARD_LINK = re.compile(r"\]\((\.\./[^)#]+)[^)]*\)")


def _outside_links(page: str, markdown: str) -> Iterator[tuple[str, str]]:
    """Each link and its file. One that leads to no file is left for MkDocs to report."""
    for link in _UPWARD_LINK.finditer(markdown):
        path = posixpath.normpath(posixpath.join("docs", posixpath.dirname(page), link[1]))
        if not path.startswith(("docs/", "../")) and (_ROOT / path).is_file():
            yield link[0], path


def _in_site(path: str) -> str:
    return f"source/{path.lstrip('.')}.txt"


def on_files(files: Files, config: Any) -> Files:
    linked = {
        path
        for page in files.documentation_pages()
        for _, path in _outside_links(page.src_uri, page.content_string)
    }
    for path in sorted(linked):
        files.append(File.generated(config, _in_site(path), abs_src_path=str(_ROOT / path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    to_top = "../" * page.file.src_uri.count("/")
    for link, path in list(_outside_links(page.file.src_uri, markdown)):
        markdown = markdown.replace(link, f"]({to_top}{_in_site(path)})")
    return markdown
