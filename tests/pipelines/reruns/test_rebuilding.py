from pathlib import Path

import pytest

import recordmill
from recordmill import ConfigError
from recordmill.cli.each import values_of
from recordmill.cli.main import exit_code
from tests.support.workbench import values

ADD = {"type": "python", "function": "tests.serving.functions:add_from_file"}
WRITE = {"type": "write_parquet", "path": "out"}


@pytest.mark.slow
def test_force_and_the_hint_at_it(job, capsys):
    Path("job.yaml").write_text(f"steps: {[job.parquet(id=[1]), ADD, WRITE]}")
    for offset, flags, wanted in [(1, [], 2), (2, ["--overwrite"], 2), (3, ["--force"], 4)]:
        Path("offset.txt").write_text(str(offset))
        assert exit_code(["run", "job.yaml", "--debug", *flags]) == 0
        assert values("out") == [wanted]
        assert ("--force" in capsys.readouterr().out) == (offset == 2)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["offset.txt", "*.txt"])
def test_depends_on(job, path):
    steps = job.parquet(id=[1]), ADD | {"depends_on": path}, WRITE
    with pytest.raises(ConfigError, match="no file at"):
        job.run(*steps)
    for offset, status in [(1, "written"), (1, "up_to_date"), (2, "written")]:
        Path("offset.txt").write_text(str(offset))
        assert job.run(*steps, overwrite=True).status == status and values("out") == [1 + offset]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("2028-02-28..2028-03-01", ["2028-02-28", "2028-02-29", "2028-03-01"]),
        ("20261231..20270101", ["20261231", "20270101"]),
        ("08..10", ["08", "09", "10"]),
        ("-1..1", ["-1", "0", "1"]),
        ("de, fr", ["de", "fr"]),
        ("../logs", ["../logs"]),
        (["a,b"], ["a,b"]),
    ],
)
def test_the_values_of_each(given, wanted):
    assert values_of(given) == wanted


@pytest.mark.parametrize("given", ["3..1", "0..99999999", "a..c", "2026-02-30..2026-03-01", "", []])
def test_bad_ranges(given):
    with pytest.raises(ConfigError, match="--each"):
        values_of(given)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('type: filter\n    where: gender = "F"', "text takes single ones: 'F'"),
        ("{type: filter, where: gender = ${day}}", "quote"),
    ],
)
def test_slips_in_quoting(job, step, message):
    steps = [job.parquet(gender=["F"]), step, WRITE]
    Path("job.yaml").write_text("params: {day: 1}\nsteps:" + "".join(f"\n  - {s}" for s in steps))
    with pytest.raises(ConfigError, match=f"(?i){message}"):
        recordmill.run("job.yaml")
