"""A report or a summary replaces only a file of its own kind."""

import json
from pathlib import Path

import pytest

from recordmill.cli.main import exit_code

pytestmark = pytest.mark.slow
REPORT = ["report", "in.csv", "--debug", "-o"]
CONVERT = ["convert", "in.csv", "out", "--debug", "--summary"]


@pytest.mark.parametrize("words", [REPORT, CONVERT])
@pytest.mark.parametrize("content", ["id\n1\n", '{\n "status": "written"\n}', "<!doctype html>"])
def test_another_file_stays(job, capsys, words, content):
    job.csv(id=[1])
    Path("mine").write_text(content)
    assert exit_code([*words, "mine"]) == 1
    assert "is there already" in capsys.readouterr().err
    assert Path("mine").read_text() == content and not Path("out").exists()


def test_their_own_are_replaced(job):
    job.csv(id=[1])
    assert [exit_code([*REPORT, "page.html"]) for _ in range(2)] == [0, 0]
    for flags, status in [([], "written"), (["--shards", "2"], "failed"), ([], "up_to_date")]:
        exit_code([*CONVERT, "last.json", *flags])
        assert json.loads(Path("last.json").read_text())["status"] == status
