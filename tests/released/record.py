"""Records the installed release in a folder named after its version."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import recordmill
from recordmill.pipelines.config.loading import ready_made
from tests.released import jobs, newer_jobs, stored_jobs, surface


def save(path, facts):
    """One line for each entry."""
    lines = (f"{json.dumps(key)}: {json.dumps(value, default=str)}" for key, value in facts.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def written(folder):
    rows = jobs.rows_of(folder)
    batches = jobs.resumable(folder)
    next(batches)
    state = batches.state_dict()
    return {"rows": rows, "state": state, "rest": [batch["id"].tolist() for batch in batches]}


def streamed(folder, options):
    stream = stored_jobs.stream(folder, **options)
    next(stream)
    state = stream.state_dict()
    return {"state": state, "rest": [batch["id"].tolist() for batch in stream]}


def record_stored(folder, scratch):
    jobs.clear()
    with stored_jobs.tables_folder() as tables:
        for day in range(2):
            jobs.put_day(day)
            recordmill.run(stored_jobs.partitioned(folder / "partitioned", day))
            recordmill.run(stored_jobs.incremental(folder / "incremental_partitions"))
        for kind in ("delta", "iceberg"):
            recordmill.run(stored_jobs.appending(kind))
        shutil.copytree(tables, folder / "tables")
    recordmill.run(stored_jobs.indexed(folder / "indexed"))
    recordmill.run(stored_jobs.served(folder / "served"))
    (folder / "fitted").mkdir()
    for name, content in stored_jobs.fitted_files().items():
        (folder / "fitted" / name).write_bytes(content)
    names = ["partitioned", "incremental_partitions", "served"]
    names += [f"indexed/{to}" for to in [*stored_jobs.INDEXED, "megatron"]]
    streams = stored_jobs.STREAMS.items()
    facts = {
        "rows": {name: jobs.rows_of(folder / name) for name in names},
        "applied": stored_jobs.applied(folder / "fitted", scratch / "applied"),
        "answer": recordmill.load_transform(folder / "served")(stored_jobs.REQUEST),
        "streams": {name: streamed(folder / "partitioned", options) for name, options in streams},
    }
    save(folder / "stored.json", facts)


def record_newer(folder, scratch):
    newer_jobs.put_crawls()
    for kind in newer_jobs.DEDUPLICATING:
        for number in range(2):
            newer_jobs.deduplicated(kind, folder / "indexes" / kind, number)
    recordmill.run(newer_jobs.fitting(folder / "noted", scratch / "fitting"))
    recordmill.run(newer_jobs.traceable(folder / "traceable"))
    applied = newer_jobs.applied(folder / "noted", scratch / "other day", 1)
    save(folder / "newer.json", {"applied": applied})


def record_ready_made(folder, scratch):
    outputs = {}
    for name in ready_made():
        (scratch / name).mkdir()
        with contextlib.chdir(scratch / name):
            outputs[name] = stored_jobs.ready_made_output(name)
    save(folder / "ready_made.json", outputs)


def main(folder, scratch):
    folder.mkdir()
    save(folder / "names.json", surface.names())
    save(folder / "flags.json", surface.flags())
    save(folder / "config_keys.json", surface.config_keys())
    jobs.put_inputs()
    chosen = {name: jobs.chosen_by(name, scratch / name) for name in jobs.JOBS}
    save(folder / "chosen.json", chosen | {"python": jobs.chosen_in_python(scratch / "python")})
    for day in range(2):
        jobs.put_day(day)
        recordmill.run(jobs.incremental(folder / "incremental"))
    recordmill.run(jobs.featured(folder / "featured"))
    for name, content in jobs.fitted_files().items():
        (folder / "featured" / name).write_bytes(content)
    datasets = [*(f"featured/{to}" for to in jobs.FORMATS), "incremental/a", "incremental/b"]
    save(folder / "datasets.json", {name: written(folder / name) for name in datasets})
    record_stored(folder, scratch)
    record_newer(folder, scratch)
    record_ready_made(folder, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(__file__).parent / recordmill.__version__, Path(temporary))
