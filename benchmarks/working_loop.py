"""What the cache saves and costs on 500 MB of text, and how soon a preview answers."""

import json
import os
import shutil
from dataclasses import dataclass

from benchmarks.data import FOLDER, clicks, copies
from benchmarks.measure import CONFIG, OUT, RECORDMILL, Job, in_turns, python, steps
from benchmarks.results import Result, costs
from benchmarks.text_data import corpus

CACHE, FILES = FOLDER / "cache", FOLDER / "twenty_files"


@dataclass(frozen=True)
class After:
    """A job that runs after some untimed work."""

    job: Job
    prepare: object

    def run(self):
        self.prepare()
        return self.job.run()


def _job(least_length=0, cached=True, **write):
    job = steps(
        {"type": "read_jsonl", "path": FILES},
        {"type": "text_quality"},
        {"type": "deduplicate_near"},
        {"type": "filter", "where": f"strlen(text) > {least_length}"},
        to="parquet",
        write=write,
    )
    flags = ["--cache", CACHE, "--summary", FOLDER / "summary.json"] if cached else []
    return Job([*job.command, *flags], config=job.config)


def _with_files(count):
    shutil.rmtree(FILES, ignore_errors=True)
    FILES.mkdir()
    for number, file in enumerate(sorted(corpus(500).glob("[wo]*/*.jsonl"))[:count]):
        os.link(file, FILES / f"{number:02}.jsonl")


def _empty():
    shutil.rmtree(CACHE, ignore_errors=True)
    _with_files(20)


def _filled_by_all_but_one():
    _empty()
    _with_files(19)
    _job().run()
    _with_files(20)


def cache():
    plain, first, edited, grown = in_turns(
        After(_job(cached=False), _empty),
        After(_job(), _empty),
        _job(500),
        After(_job(), _filled_by_all_but_one),
    )
    quality = json.loads((FOLDER / "summary.json").read_text())["steps"][1]
    shutil.rmtree(CACHE)
    for unit, kind in {"CPU s": "cpu", "s": "wall"}.items():
        costs_of = [getattr(cost, kind) for cost in (plain, first, edited, grown)]
        yield costs("Filling the cache, against a plain run", costs_of[1], costs_of[0], unit)
        yield costs("After an edit below `deduplicate_near`", costs_of[2], costs_of[1], unit)
        yield costs("With one new file of 20", costs_of[3], costs_of[1], unit)
    yield Result(
        "The files that `text_quality` then reads", f"{20 - quality['files_reused']} of 20"
    )


def preview():
    folder = copies(clicks(4_000_000), 5)
    size = sum(file.stat().st_size for file in folder.iterdir())
    config = steps(
        {"type": "read_csv", "path": folder},
        {"type": "filter", "where": "I1 > 0"},
        {"type": "derive", "columns": {"I1..I13": "ln(1 + abs(_))"}},
        {"type": "hash", "columns": "C1..C26", "buckets": 1000},
    ).config
    ours, beam = in_turns(
        Job([RECORDMILL, "preview", CONFIG], OUT, config), python("import apache_beam"), repeats=7
    )
    yield costs(
        f"A preview of {size / 1e9:.1f} GB, against importing Beam", ours.wall, beam.wall, "s"
    )


CASES = [cache, preview]
