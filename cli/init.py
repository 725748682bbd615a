"""What `init` writes and prints."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from recordmill.cli.jobs import all_jobs, find_job
from recordmill.cli.samples.files import Files, write
from recordmill.errors import ConfigError, OutputConflictError, StorageError
from recordmill.extras import install_command


def list_jobs() -> None:
    jobs = all_jobs()
    width = max(len(job.name) for job in jobs)
    for job in jobs:
        extra = f" [{job.extra}]" if job.extra else ""
        print(f"{job.name:<{width}}  {job.description[0]}{extra}")
    print("\nIn brackets is the extra that a job needs. Next: recordmill init JOB --sample")


def write_job(name: str, output: str | None, with_sample: bool, overwrite: bool) -> None:
    job = find_job(name)
    config = output or f"{job.name}.yaml"
    if "://" in config or config.endswith("/") or os.path.isdir(config):
        raise ConfigError(f"--output takes a local file, such as {job.name}.yaml.")
    files: Files = {}
    if with_sample:
        from recordmill.cli.samples.by_job import SAMPLES

        files, params = SAMPLES[job.name]()
        job = job.with_defaults(params | {"output": f"out/{job.name}"})
    _write_all({config: job.text.encode()} | files, overwrite)
    print(f"written: {config}")
    if places := sorted({"/".join(path.split("/")[:2]) for path in files}):
        print(f"made-up input: {', '.join(places)}")
    if job.extra:
        print(f"needs: {install_command(job.extra)}")
    required = [f"--set {param.name}=..." for param in job.params if param.default == "null"]
    print("next: recordmill run", shlex.quote(config), *required)


def _write_all(files: Files, overwrite: bool) -> None:
    """Writes nothing if a file would be lost. An equal one keeps its time, so jobs stay fresh."""
    try:
        changed = {name: content for name, content in files.items() if not _holds(name, content)}
        if not overwrite and (taken := next(filter(os.path.lexists, changed), None)):
            raise OutputConflictError(
                f"{taken} is already there, with other content. Add --overwrite to replace it."
            )
        write(Path(), changed)
    except OSError as failure:
        place = failure.filename or "the files"
        raise StorageError(f"cannot write {place}: {failure.strerror}.") from failure


def _holds(name: str, content: bytes) -> bool:
    path = Path(name)
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
