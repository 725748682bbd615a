"""From WARC to tokens, on 1 GB of pages or `CRAWL_MEGABYTES`. datatrove gets one file in ten."""

import os
import shutil
from dataclasses import astuple, dataclass, replace

from benchmarks.chats import beside_judges
from benchmarks.crawl_data import FILES, crawl, documents
from benchmarks.data import FOLDER
from benchmarks.measure import OUT, Job, in_turns, inside, recordmill, steps
from benchmarks.results import costs, versus, within_memory

MEGABYTES = int(os.environ.get("CRAWL_MEGABYTES", "1000"))
_UNIT = "CPU s per GB"
_INDEX, _EARLIER, _EARLIER_OUT = FOLDER / "index", FOLDER / "earlier-index", FOLDER / "earlier"


def _job(source, *settings, out=OUT):
    settings = f"input={source}/*.warc.gz", f"blocklist={source}/hosts.txt", *settings
    flags = (f"--set={one}" for one in (*settings, "languages=en", f"output={out}"))
    return recordmill("run", "crawl", *flags, out=out)


def _per_gigabyte(cost, share=1):
    return 1000 * cost.cpu / (MEGABYTES * share)


def crawl_job():
    source = crawl(MEGABYTES, 1)
    peer = beside_judges(inside("crawl_peers.py", "datatrove", source, "0.warc.gz", OUT))
    ours, theirs = in_turns(_job(source), peer)
    figures = _per_gigabyte(ours), _per_gigabyte(theirs, 1 / FILES)
    yield within_memory(versus("`crawl`", *figures, "datatrove, with Resiliparse", _UNIT), ours)


def crawl_extraction():
    source = crawl(MEGABYTES, 1)
    work = [
        {"type": "read_warc", "path": f"{source}/*.warc.gz"},
        {"type": "extract_html"},
        {"type": "select", "columns": ["id", "url", "text"]},
    ]
    jobs = [steps(*work, to="parquet", workers=workers) for workers in (1, 2)]
    bare, *ours = map(_per_gigabyte, in_turns(inside("crawl_peers.py", "bare", source, OUT), *jobs))
    for workers, own in enumerate(ours, 1):
        what = f"WARC to text in Parquet, {workers} worker(s)"
        yield versus(what, own, bare, "FastWARC, Resiliparse and pyarrow", unit=_UNIT)


@dataclass(frozen=True)
class _WithIndex(Job):
    has_earlier: bool = False
    """Whether each run starts from the earlier crawl's index, or from none."""

    def run(self):
        shutil.rmtree(_INDEX, ignore_errors=True)
        if self.has_earlier:
            shutil.copytree(_EARLIER, _INDEX)
        return super().run()


def _against_index(what, job_of, earlier, new):
    # With the same output, the new crawl would replace the earlier one.
    _WithIndex(*astuple(job_of(earlier, _EARLIER_OUT))).run()
    shutil.rmtree(_EARLIER_OUT)
    shutil.rmtree(_EARLIER, ignore_errors=True)
    _INDEX.rename(_EARLIER)
    first = _WithIndex(*astuple(job_of(new, OUT)))
    later, first = in_turns(replace(first, has_earlier=True), first)
    for folder in (_INDEX, _EARLIER):
        shutil.rmtree(folder)
    return costs(what, later.cpu, first.cpu, "CPU s")


def crawl_index():
    yield _against_index(
        "`crawl` against an index ten times its size, and against none",
        lambda source, out: _job(source, f"index={_INDEX}", out=out),
        crawl(MEGABYTES, 1),
        crawl(MEGABYTES // 10, 2),
    )
    # Extraction is most of that job, and would hide what the index costs.
    step = {"type": "deduplicate_near", "index": _INDEX}
    yield _against_index(
        "The same, `deduplicate_near` alone",
        lambda source, out: steps(
            {"type": "read_jsonl", "path": source}, step, to="jsonl", write={"path": out}
        ),
        documents(MEGABYTES // 2, 1),
        documents(MEGABYTES // 20, 2),
    )


CASES = [crawl_job, crawl_extraction, crawl_index]
