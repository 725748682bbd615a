"""`recordmill init`. test_pages.py runs every job that it writes."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from recordmill.cli.jobs import all_jobs
from recordmill.cli.samples.by_job import SAMPLES
from recordmill.extras import install_command
from recordmill.pipelines.config.document import parse_document
from tests.docs.in_process import run
from tests.support.cluster import ROOT
from tests.support.workbench import contents

pytestmark = pytest.mark.usefixtures("job")
NAMES = [own.name for own in all_jobs()]


def parsed(file):
    return parse_document(Path(file).read_bytes()).content


def refusal(*words):
    code, out, err = run("init", *words)
    assert out == "" and err.startswith("error: ") and err.count("\n") == 1
    return code, err


def test_it_writes_the_config_as_it_is_and_says_what_to_set():
    code, out, _ = run("init", "glue")
    assert contents(".") == {"glue.yaml": (ROOT / "configs/glue.yaml").read_bytes()}
    assert code == 0 and out.splitlines()[1:] == [
        f"needs: {install_command('text')}",
        "next: recordmill run glue.yaml --set input=... --set output=...",
    ]


def test_another_name():
    assert run("init", "mnist.yaml", "-o", "my jobs/a.yaml")[1].count("run 'my jobs/a.yaml'") == 1
    assert contents(".") == {"my jobs/a.yaml": (ROOT / "configs/mnist.yaml").read_bytes()}


@pytest.mark.parametrize("ready", all_jobs(), ids=NAMES)
def test_a_sample_changes_only_defaults_and_every_parameter_is_explained(ready):
    original = parsed(ROOT / f"configs/{ready.name}.yaml")
    assert [own.name for own in ready.params] == list(original["params"])
    assert run("init", ready.name, "--sample")[0] == 0
    sample = SAMPLES[ready.name]()
    params = original["params"] | sample.params | {"output": f"out/{ready.name}"}
    assert parsed(f"{ready.name}.yaml") == original | {"params": params}
    assert None not in params.values()
    written = contents(".")
    text = written.pop(f"{ready.name}.yaml").decode()
    assert written == sample.files
    assert all(own.meaning in text for own in ready.params)
    if "tokenizer" in params:
        assert re.search(f"sample/tokenizer .*Usually {original['params']['tokenizer']}", text)


@pytest.mark.parametrize("edited", ["csv_to_tfrecord.yaml", "sample/trips.csv"])
def test_an_edit_is_lost_only_with_overwrite(edited):
    words = "csv_to_tfrecord", "--sample"
    run("init", *words)
    original = contents(".")
    for name in original:
        Path(name).unlink()
    Path(edited).write_text("mine")
    code, message = refusal(*words)
    assert code == 1 and edited in message and "--overwrite" in message
    assert contents(".") == {edited: b"mine"}
    assert run("init", *words, "--overwrite")[0] == 0 and contents(".") == original


def test_equal_files_are_left_alone():
    run("init", "reshard", "--sample")
    before = Path("sample/trips.tfrecord").stat().st_mtime_ns
    assert run("init", "tfrecord_to_csv", "--sample")[0] == 0
    assert Path("sample/trips.tfrecord").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["movilens"], 2, "Did you mean 'movielens'?"),
        (["zzz"], 2, "Choose from: chat_sft, churn,"),
        (["--sample"], 2, "name a job"),
        (["mnist", "-o", "."], 2, "--output takes a local file"),
        (["mnist", "-o", "new/"], 2, "--output takes a local file"),
        (["mnist", "-o", "memory://job.yaml"], 2, "--output takes a local file"),
        (["mnist", "-o", "file/job.yaml"], 1, "cannot write file"),
    ],
)
def test_bad_requests(words, code, message):
    Path("file").touch()
    found, said = refusal(*words)
    assert found == code and message in said
    assert contents(".") == {"file": b""}


def test_pictures_need_their_extra(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "PIL" else find(n))
    code, message = refusal("image_captions", "--sample")
    assert code == 2 and "'image' extra" in message and contents(".") == {}


@pytest.mark.slow
def test_it_needs_no_beam():
    script = (
        "import sys; from recordmill.cli.main import exit_code\n"
        "assert not any(exit_code(['init', name, '--sample']) for name in sys.argv[1:])\n"
        "assert 'apache_beam' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, *NAMES], check=True, capture_output=True)
    assert sorted(file.stem for file in Path().glob("*.yaml")) == NAMES
