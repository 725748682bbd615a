"""Every example of the README and the manual gives the output that its page shows."""

import ast
import json
import os
import re
import shlex
import subprocess
import sys

import jsonschema
import pytest
import typer

import recordmill
from recordmill.cli.commands import app
from recordmill.cli.jobs import all_jobs
from recordmill.pipelines.config.document import parse_document
from tests.docs import follow, in_process
from tests.docs.pages import PAGES, ROOT, blocks_of, extras_of, name_of
from tests.support import text_judges
from tests.support.cluster import BIN

BLOCKS = {page: blocks_of(page) for page in PAGES}


def pages_with(is_wanted):
    # A guide runs whole jobs, most of them several times.
    pages = [
        pytest.param(page, marks=[pytest.mark.slow] if page.parent.name == "guides" else [])
        for page, blocks in BLOCKS.items()
        if any(map(is_wanted, blocks))
    ]
    return pytest.mark.parametrize("page", pages, ids=name_of)


def commands_of(page):
    blocks = (own for own in BLOCKS[page] if own.language == "console" and not own.needs)
    return [example.code for own in blocks for example in own.examples]


@pytest.fixture
def reader(job, monkeypatch):
    """An empty folder, with recordmill on the PATH."""
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)


def as_config(text):
    content = parse_document(text.encode()).content
    return {"steps": content} if isinstance(content, list) else content


@pytest.mark.slow
@pages_with(lambda block: block.examples and not block.needs)
def test_page(reader, page):
    follow.follow(page, in_process.shell)


@pytest.mark.judged
@pages_with(lambda block: block.needs)
def test_page_with_other_libraries(reader, page):
    if not any(block.needs == "TRL" for block in BLOCKS[page]):
        follow.follow(page, in_process.shell, judged=True)
        return
    # The commands and the trainer share one environment, as a user's do.
    command = [sys.executable, follow.__file__, "--judged", page]
    done = subprocess.run(command, env=text_judges.environment(), capture_output=True, text=True)
    assert done.stdout == f"ok: {name_of(page)}\n", done.stdout + done.stderr[-3000:]


@pytest.mark.slow
def test_the_incremental_config(job):
    """It is written for any input, so its page shows no rows."""
    (text,) = (
        block.text
        for block in BLOCKS[ROOT / "docs/running.md"]
        if block.language == "yaml" and "incremental: true" in block.text
    )
    for name, fare in [("a", 1.5), ("b", 2.5)]:
        job.csv(f"in/{name}.csv", zip=["01234"], fare=[fare])
        assert recordmill.run(as_config(text), {"input": "in", "output": "out"}).rows_read == 1
    rows = recordmill.open_dataset("out").to_arrow().to_pylist()
    assert rows == [{"zip": "01234", "fare": 1.5}, {"zip": "01234", "fare": 2.5}]


def test_every_config_is_run_or_says_why_not():
    idle = [
        f"{name_of(page)}:{block.line}"
        for page, blocks in BLOCKS.items()
        for block in blocks
        if block.language == "yaml"
        and not (block.not_run or "incremental: true" in block.text)
        and not any(f"recordmill run {block.file}" in own for own in commands_of(page))
    ]
    assert idle == []


def test_what_is_not_run_has_valid_syntax_and_flags():
    commands = typer.main.get_command(app).commands
    for page, blocks in BLOCKS.items():
        for block in (own for own in blocks if not own.examples):
            if block.language == "python":
                ast.parse(block.text)
            if block.language not in ("sh", "console"):
                continue
            for line in re.findall(r"^(?:\$ )?recordmill (.*)", block.text, re.MULTILINE):
                name, *words = shlex.split(line.partition(" -- ")[0].rstrip("\\"), comments=True)
                known = {flag for param in commands[name].params for flag in param.opts}
                assert {word for word in words if word.startswith("-")} <= known, (page, line)


@pytest.mark.slow
def test_the_json_schema_accepts_every_config_and_catches_slips():
    validator = jsonschema.Draft202012Validator(json.loads(in_process.run("schema")[1]))
    shown = [own.text for blocks in BLOCKS.values() for own in blocks if own.language == "yaml"]
    examples = [file.read_text() for file in (ROOT / "examples").glob("*.yaml")]
    for text in [*shown, *examples, *(job.text for job in all_jobs())]:
        validator.validate(as_config(text))
    by_part = {"type": "write_csv", "path": {"train": "a"}, "num_shards": {"train": 2}}
    validator.validate({"steps": [by_part]})
    slips = [{"type": "filtr"}, {"type": "filter"}, {"type": "limit", "rows": 1, "row": 1}]
    assert not any(validator.is_valid({"steps": [step]}) for step in slips)


@pytest.mark.parametrize("job", all_jobs(), ids=lambda job: job.name)
def test_the_manual_leads_to_each_job_and_runs_it(job):
    extra = f"`{job.extra}` " if job.extra else ""
    row = rf"^\| \[`{job.name}`\]\(([^#)]+).*\| {extra}\|$"
    guide = ROOT / "docs" / re.search(row, (ROOT / "docs/index.md").read_text(), re.MULTILINE)[1]
    assert f"recordmill init {job.name} --sample" in commands_of(guide)
    assert any(own.startswith(f"recordmill run {job.name}.yaml") for own in commands_of(guide))
    assert not job.extra or job.extra in extras_of(guide)


@pytest.mark.parametrize(
    "wrong",
    [
        '```console\n$ printf "a\\n1\\n" > in.csv\n$ recordmill cat in.csv\n{"a":2}\n```\n',
        "```console\n$ recordmill cat missing.csv\n...\n```\n",
        "```console\n$ echo a; echo b\na\n```\n",
        "```console\n$ echo 'error: x'\nerror: x\n```\n",
        "```python\nprint(1.25)\n```\n\n```text\n1x25\n```\n",
        "```python\nprint(1)\n```\n",
    ],
)
def test_a_page_that_is_wrong_fails(reader, job, monkeypatch, wrong):
    monkeypatch.setattr(follow.pages, "name_of", str)
    (page := job.folder / "page.md").write_text(wrong)
    with pytest.raises(follow.NotAsShownError):
        follow.follow(page, in_process.shell)
