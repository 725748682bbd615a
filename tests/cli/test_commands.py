import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest

from recordmill.cli.progress import ProgressDisplay
from recordmill.pipelines.summary import Progress
from tests.support.cluster import ROOT
from tests.support.workbench import command, contents, manifest

TRIPS = ROOT / "examples/trips.csv"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    flags = ["--set", f"input={TRIPS}", "--set", "output=out", "--summary", "summary.json"]
    done = command("run", "csv_to_tfrecord", *flags, "--", "--runner=DirectRunner", cwd=folder)
    assert done.returncode == 0 and "400 rows in 4 shards" in done.stdout
    assert all("rows read" in line for line in done.stderr.splitlines())
    return folder / "out"


def rows(*words):
    return [json.loads(line) for line in command("cat", *words).stdout.splitlines()]


@pytest.mark.slow
def test_the_summary_file_has_counts_and_timings_per_step(dataset):
    read, _, write = json.loads((dataset.parent / "summary.json").read_text())["steps"]
    assert (read["rows_read"], write["rows_written"]) == (400, 400) and read["seconds"] > 0


@pytest.mark.slow
def test_cat_gives_back_the_true_types(dataset):
    original, stored = rows(TRIPS), sorted(rows(dataset), key=lambda row: row["trip_id"])
    assert [pytest.approx(row) for row in original] == stored
    assert {row["zip"] for row in stored} >= {"02134"} and None in {row["fare"] for row in stored}
    assert rows(TRIPS, "--limit", 2) == original[:2]


@pytest.mark.slow
def test_inspect_prints_a_schema_to_paste(dataset, tmp_path):
    facts = json.loads(command("inspect", dataset, "--json").stdout)
    assert (facts["format"], facts["rows"], len(facts["shards"])) == ("tfrecord", 400, 4)
    block = command("inspect", TRIPS).stdout.partition("schema:")[2].replace("\n", "\n    ")
    config = f"steps:\n  - type: read_csv\n    path: {TRIPS}\n    schema:{block}\n"
    config += "  - {type: write_csv, path: o}"
    (tmp_path / "job.yaml").write_text(config)
    planned = command("plan", "job.yaml", cwd=tmp_path)
    stored = planned.stdout.replace("float64", "float32")
    assert all(f"    {name}: {kind}\n" in stored for name, kind in facts["schema"].items())
    assert os.listdir(tmp_path) == ["job.yaml"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-5], "manifest lists"),
        (lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:], "byte offset 0"),
    ],
)
def test_verify(dataset, damage, message):
    assert command("verify", dataset).stdout == "ok: 400 rows\n"
    shard = dataset / manifest(dataset)["shards"][1]["path"]
    whole = shard.read_bytes()
    shard.write_bytes(damage(whole))
    done = command("verify", dataset)
    shard.write_bytes(whole)
    assert done.returncode == 1 and shard.name in done.stderr and message in done.stderr


@pytest.mark.slow
def test_bad_data_is_one_message_and_earlier_output_stays(dataset, tmp_path):
    (tmp_path / "bad.csv").write_text("a,b\n" + "1,2\n" * 900_000 + "1,x\n")
    before = contents(dataset)
    done = command(
        "convert", tmp_path / "bad.csv", dataset, "--overwrite", "-O", "schema={b: int64}"
    )
    (message,) = (line for line in done.stderr.splitlines() if "rows read" not in line)
    assert done.returncode == 1 and "bad.csv, line 900002, column 'b'" in message
    assert contents(dataset) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["run", "no_such_config"], 2),
        (["run", "csv_to_tfrecord", "--set", "input"], 2),
        (["convert", TRIPS, "out", "--to", "xml"], 2),
        (["convert", TRIPS, "out", "--shards", "0"], 2),
        (["convert", TRIPS, TRIPS, "out"], 2),
        (["cat", "missing.csv"], 1),
    ],
)
def test_exit_codes_and_no_traceback(tmp_path, words, code):
    done = command(*words, cwd=tmp_path)
    assert done.returncode == code and done.stderr and "Traceback" not in done.stderr
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_debug_shows_the_traceback():
    assert "Traceback" in command("cat", "missing.csv", "--debug").stderr


@pytest.mark.slow
def test_looking_at_data_imports_neither_beam_nor_tensorflow(dataset):
    script = (
        "import sys; from recordmill.cli.main import exit_code\n"
        f"for words in ['--help'], ['cat', '{dataset}'], ['inspect', '{TRIPS}']:\n"
        "    assert exit_code(words) == 0\n"
        "assert not {'apache_beam', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_a_terminal_gets_a_bar(monkeypatch):
    ours, theirs = pty.openpty()
    with open(theirs, "w", encoding="utf-8") as terminal:
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("COLUMNS", "120")
        monkeypatch.setattr(sys, "stderr", terminal)
        display = ProgressDisplay()
        display(Progress(bytes_to_read=10, bytes_read=5, rows_read=1200, rows_written=1200))
        display.close()
    # A terminal hands its output over in pieces, and ends with an error once it is closed.
    received = b""
    with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while piece := screen.read(1 << 16):
            received += piece
    shown = received.decode()
    for part in ("━", "50%", "1,200 rows read", "MB/s", "left"):
        assert part in shown
