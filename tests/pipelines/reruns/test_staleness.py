"""A result is up to date only while all that made it is unchanged."""

import importlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import recordmill
from recordmill import ConfigError, OutputConflictError, RecordmillError
from recordmill.io_connectors import CsvSource, DeltaSink, storage
from recordmill.transforms.rows.derive import Derive
from tests.pipelines.reruns.outputs import ids, read, save, write
from tests.support.workbench import contents, manifest

pytestmark = pytest.mark.slow
OUT = write(if_exists="overwrite")
STEP = {"type": "python", "function": "edited_steps:times"}
TIMES = """
import pyarrow.compute as pc
def scaled(batch, factor):
    return {"id": pc.multiply(batch["id"], factor)}
"""


@pytest.fixture(autouse=True)
def forgotten(job, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    save("a.csv", [1])
    yield
    for name in [name for name in sys.modules if name.startswith("edited_")]:
        del sys.modules[name]


def put(name, text):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_text(textwrap.dedent(text))


USES = {
    "at the top": "from edited_helper import FACTOR\ndef times(b): return scaled(b, FACTOR)",
    "within it": "def times(b):\n  import edited_helper as h\n  return scaled(b, h.FACTOR)",
    "through a package": "from edited_lib import a\ndef times(b): return scaled(b, a.FACTOR)",
    "by a star": "from edited_all import *\ndef times(b): return scaled(b, c.FACTOR)",
    "by name": "import importlib\n"
    "def times(b): return scaled(b, importlib.import_module('edited_helper').FACTOR)",
    "in a partial": "import functools, edited_helper\n"
    "times = functools.partial(scaled, factor=edited_helper.FACTOR)",
}


@pytest.mark.parametrize("use", USES)
def test_an_edit_of_an_imported_module_within_one_process(job, use):
    put("edited_steps.py", TIMES + USES[use])
    put("edited_all/__init__.py", "__all__ = ['c']")
    put("edited_all/c.py", "from edited_helper import FACTOR")
    put("edited_lib/a.py", "from .deep.b import FACTOR")
    put("edited_lib/deep/b.py", "from edited_helper import FACTOR")
    for factor, status in [(2, "written"), (2, "up_to_date"), (3, "written")]:
        put("edited_helper.py", f"FACTOR = {factor}")
        assert job.run(read("a.csv"), STEP, OUT).status == status and ids() == [factor]
    put("edited_elsewhere.py", "FACTOR = 9")
    assert job.run(read("a.csv"), STEP, OUT).status == "up_to_date"


@pytest.mark.parametrize(
    "times",
    [
        "import functools\ntimes = functools.partial(scaled, factor=%d)",
        "from edited_helper import timed\n@timed\ndef times(b): return scaled(b, %d)",
    ],
)
def test_an_edit_of_a_module_that_the_user_has_imported(job, times):
    put("edited_helper.py", "def timed(f): return lambda batch: f(batch)")
    put("edited_steps.py", TIMES + times % 1)
    sys.path.append(str(job.folder))
    importlib.invalidate_caches()
    importlib.import_module("edited_steps")
    for factor in (2, 3):
        put("edited_steps.py", TIMES + times % factor)
        job.run(read("a.csv"), STEP, OUT)
        assert ids() == [factor]


def test_a_worker_that_has_run_an_earlier_edit(job, dask):
    put("edited_steps.py", TIMES + USES["at the top"])
    for factor in (2, 3, 4):
        put("edited_helper.py", f"FACTOR = {factor}")
        job.run(read("a.csv"), STEP, OUT, beam_options=dask.flags)
        assert ids() == [factor]


@pytest.mark.parametrize("start", [["-c"], ["script.py"]])
def test_a_function_of_a_notebook_or_script_and_the_values_that_it_uses(start):
    steps = [read("a.csv"), {"type": "python", "function": "__main__:times"}, OUT]
    program = TIMES + textwrap.dedent(f"""
        import recordmill, sys
        class Settings:
            words = {{"a", "b", "c"}}
            factor = int(sys.argv[1])
        def times(batch): return scaled(batch, Settings.factor * len(Settings.words))
        print(recordmill.run({{"steps": {steps}}}).status)
    """)
    put("script.py", program)
    for factor, status in [(1, "written"), (1, "up_to_date"), (2, "written")]:
        words = [sys.executable, *start, *[program] * (start == ["-c"]), str(factor)]
        done = subprocess.run(words, capture_output=True, text=True)
        assert (done.stdout.strip(), done.stderr, ids()) == (status, "", [3 * factor])


def test_an_incremental_dataset_does_not_mix_two_edits(job):
    put("edited_steps.py", TIMES + USES["at the top"])
    put("edited_helper.py", "FACTOR = 2")
    config = {"incremental": True, "steps": [read("*.csv"), STEP, write()]}
    recordmill.run(config)
    put("edited_helper.py", "FACTOR = 3")
    with pytest.raises(OutputConflictError, match="your code.* has changed"):
        recordmill.run(config)
    assert recordmill.run(config | {"if_changed": "add"}).status == "up_to_date"
    recordmill.run(config, force=True)
    assert ids() == [3]


def test_a_repointed_link(job):
    for number in (1, 2):
        save(f"v{number}/a.csv", [number])
        os.utime(f"v{number}/a.csv", (1, 1))
        Path("latest").unlink(missing_ok=True)
        os.symlink(f"v{number}", "latest")
        statuses = [job.run(read("latest"), OUT).status for _ in range(2)]
        assert statuses == ["written", "up_to_date"] and ids() == [number]


class TestRevisions:
    STEPS = read("*.csv"), {"type": "derive", "columns": {"id": "id + 1"}}

    def correct(self, monkeypatch, kind=Derive):
        if kind is Derive:
            monkeypatch.setattr("recordmill.transforms.rows.derive.revision_of", lambda *_: 99)
        else:
            monkeypatch.setattr(kind, "_revision", lambda *_: 99)

    @pytest.mark.parametrize("kind", [Derive, CsvSource])
    def test_a_corrected_step_makes_its_output_again_with_no_flag(self, job, monkeypatch, kind):
        job.run(*self.STEPS, write())
        self.correct(monkeypatch, kind)
        assert [job.run(*self.STEPS, write()).status for _ in "12"] == ["written", "up_to_date"]

    def test_but_never_appends_again(self, job, monkeypatch):
        job.run(*self.STEPS, write("delta"), write(at="copy"))
        self.correct(monkeypatch, CsvSource)
        assert job.run(*self.STEPS, write("delta"), write(at="copy")).status == "written"
        self.correct(monkeypatch)
        with pytest.raises(OutputConflictError, match="step 'derive' has been corrected"):
            job.run(*self.STEPS, write("delta"), write(at="copy"))
        assert ids() == ids("copy") == [2]

    def test_nor_adds_unlike_rows(self, monkeypatch):
        config = {"incremental": True, "steps": [*self.STEPS, write()]}
        recordmill.run(config)
        self.correct(monkeypatch)
        save("b.csv", [5])
        with pytest.raises(OutputConflictError, match="step 'derive' has been corrected"):
            recordmill.run(config)
        recordmill.run(config, force=True)
        assert manifest("out")["increment"]["revisions"] == {"derive": 99}

    def test_renaming_a_class_changes_nothing(self, job):
        job.run(*self.STEPS, write("delta"), write(at="copy"))
        names = {kind: kind.__name__ for kind in (Derive, CsvSource, DeltaSink)}
        try:
            for kind in names:
                kind.__name__ = "Renamed"
            assert job.run(*self.STEPS, write("delta"), write(at="copy")).status == "up_to_date"
        finally:
            for kind, name in names.items():
                kind.__name__ = name


class TestSecrets:
    @pytest.fixture(autouse=True)
    def steps(self):
        text = "def times(b, secret_key):\n  return scaled(b, int(secret_key[-1]))"
        put("edited_steps.py", TIMES + text)

    def run(self, job, value):
        step = STEP | {"arguments": {"secret_key": value}}
        return job.run(read("a.csv"), step, OUT | {"serve_from": "read_csv"})

    def test_a_literal_one_is_not_stored(self, job):
        with pytest.raises(ConfigError, match="secret_key: env:") as raised:
            self.run(job, "made-up-2")
        assert "made-up" not in str(raised.value) and not Path("out").exists()

    @pytest.mark.parametrize(
        "arguments",
        [{"salt": 1234}, {"headers": {"X-Api-Key": "a"}}, {"openai_key": "a"}, {"chat_token": "a"}],
    )
    def test_nor_by_another_name(self, job, arguments):
        put("edited_steps.py", "def times(b, **_): return b")
        served = OUT | {"serve_from": "read_csv"}
        with pytest.raises(ConfigError, match="looks like a secret"):
            job.run(read("a.csv"), STEP | {"arguments": arguments}, served)
        job.run(read("a.csv"), STEP | {"arguments": {"key": "id", "eos_token": "</s>"}}, served)

    def test_nor_one_in_an_expression(self):
        masked = {"type": "derive", "columns": {"id": "md5(id || ${salt})"}}
        config = {"params": {"salt": "made-up"}, "steps": [read("a.csv"), masked]}
        with pytest.raises(ConfigError, match="'salt' looks like a secret"):
            recordmill.run(config | {"steps": [*config["steps"], OUT | {"serve_from": "read_csv"}]})
        recordmill.run(config | {"steps": [*config["steps"], OUT | {"serve_from": "derive"}]})
        assert not [content for content in contents("out").values() if b"made-up" in content]

    def test_one_from_the_environment_is_used_and_kept_nowhere(self, job, monkeypatch):
        with pytest.raises(ConfigError, match="PEPPER, which is unset"):
            self.run(job, "env:PEPPER")
        for factor in (2, 3):
            monkeypatch.setenv("PEPPER", f"made-up-{factor}")
            self.run(job, "env:PEPPER")
            assert ids() == [factor]
        assert not [content for content in contents("out").values() if b"made-up" in content]
        assert recordmill.load_transform("out", allow_code=True)({"id": 5}) == {"id": 15}

    def test_an_error_does_not_show_it(self, job, monkeypatch):
        put("edited_steps.py", "def times(b, secret_key): raise ValueError(secret_key)")
        monkeypatch.setenv("PEPPER", "made-up")
        with pytest.raises(RecordmillError, match=r"ValueError: \*\*\*"):
            self.run(job, "env:PEPPER")


def test_a_changed_dataset_to_compare_with(job):
    check = {"type": "check", "like": "yesterday", "max_row_change": 0.5}
    job.run(read("a.csv"), write(at="yesterday"))
    statuses = [job.run(read("a.csv"), check, write()).status for _ in range(2)]
    assert statuses == ["written", "up_to_date"]
    save("many.csv", range(9))
    job.run(read("many.csv"), write(at="yesterday"), overwrite=True)
    with pytest.raises(recordmill.DataError, match="step 'check' failed"):
        job.run(read("a.csv"), check, write())
    own = check | {"like": "out"}
    assert [job.run(read("a.csv"), own, OUT).status for _ in "12"] == ["written", "up_to_date"]


def test_a_file_of_which_only_the_size_is_known(job, monkeypatch):
    monkeypatch.setattr(storage, "version_of", lambda facts: f"{facts['size']}:")
    table = write("delta", "table")
    job.run(read("a.csv"), table)
    for number in (2, 3):
        save("a.csv", [number])
        job.run(read("a.csv"), write())
        assert ids() == [number]
    with pytest.raises(OutputConflictError, match="a.csv may have changed"):
        job.run(read("a.csv"), table)
    job.run(read("a.csv"), table | {"repeated_inputs": "append"})
    assert ids("table") == [1, 3]
