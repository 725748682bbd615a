"""The code blocks of the manual's pages. CONTRIBUTING.md says how a page marks them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


@dataclass
class Example:
    """Something to run, and where the page shows what it prints."""

    code: str
    shown: str
    start: int
    """Where `shown` starts in the page."""


@dataclass
class Block:
    language: str
    text: str
    line: int
    file: str | None
    """The name that the reader is told to save it under."""
    needs: str | None
    """What it needs beyond recordmill and its extras."""
    not_run: str | None
    """Why it cannot be run."""
    examples: list[Example]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def _found(pattern, text):
    match = re.search(pattern, text)
    return match and match[1]


def _examples(fence, following):
    language, text = fence.groups()
    if language == "console":
        return [
            Example(own[1], own[2], fence.start(2) + own.start(2))
            for own in _COMMAND.finditer(text)
        ]
    if language != "python":
        return []
    if following and following[1] == "text" and following.start() == fence.end() + 1:
        return [Example(text, following[2], following.start(2))]
    return [Example(text, "", -1)]


def blocks_of(page):
    content = page.read_text("utf-8")
    fences, blocks = list(_FENCE.finditer(content)), []
    for fence, following in zip(fences, [*fences[1:], None], strict=False):
        before = content[: fence.start()]
        lead = before.rstrip().rpartition("\n")[2]
        file = _found(r"[Ss]ave .*as `([^`]+)`:$", lead)
        not_run = _found(r"^<!-- not run: (.+) -->$", lead)
        needs = _found(r"^<!-- needs: (.+) -->$", lead)
        examples = [] if file or not_run else _examples(fence, following)
        blocks.append(
            Block(*fence.groups(), before.count("\n") + 1, file, needs, not_run, examples)
        )
    return blocks


def extras_of(page):
    """The extras that the page tells its reader to install."""
    named = re.findall(
        r"\[extras?\]\([./]*install\.md#extras\) (`.*?`)[.:,]", page.read_text("utf-8")
    )
    return [extra for names in named for extra in re.findall(r"`([\w-]+)`", names)]
