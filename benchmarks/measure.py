"""Timing whole processes, and work inside one."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from benchmarks.data import FOLDER

ROOT = Path(__file__).resolve().parents[1]
RECORDMILL = Path(sys.executable).with_name("recordmill")
PEER_PYTHON = ROOT / ".venv-peers/bin/python"
OUT = FOLDER / "out"
CONFIG = FOLDER / "job.yaml"
REPEATS = int(os.environ.get("REPEATS", "3"))
# Without stored bytecode, which pip would have written, each run would compile its libraries.
_SETTINGS = {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONDONTWRITEBYTECODE": ""}


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    """User and system seconds, over all threads and child processes."""
    megabytes: float
    """Peak resident memory, of all processes together."""


@dataclass(frozen=True)
class Job:
    command: list
    out: Path = OUT
    """Removed before each run."""
    config: str = ""

    def run(self):
        """The cost of one run. If the command prints its own times, those count instead."""
        shutil.rmtree(self.out, ignore_errors=True)
        CONFIG.write_text(self.config)
        # Otherwise the kernel writes the last run's files back during this one.
        os.sync()
        timed = [sys.executable, "-S", Path(__file__).with_name("stopwatch.py"), *self.command]
        done = subprocess.run(
            list(map(str, timed)), capture_output=True, text=True, env=os.environ | _SETTINGS
        )
        if done.returncode:
            raise RuntimeError(f"{self.command} failed:\n{done.stderr[-3000:]}")
        *printed, whole = done.stdout.splitlines()
        inner = [json.loads(line) for line in printed if line.startswith('{"cpu"')]
        return Cost(**json.loads(whole) | (inner[-1] if inner else {}))


def in_turns(*jobs, repeats=REPEATS):
    """Each job's median cost. They take turns, since a shared machine's speed drifts."""
    rounds = [[astuple(job.run()) for job in jobs] for _ in range(repeats)]
    return [
        Cost(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    ]


def python(code):
    return Job([sys.executable, "-c", code])


def recordmill(*words, workers=2, out=OUT):
    """Ours as a whole process, imports included."""
    command, *rest = words
    return Job([RECORDMILL, command, "--workers", workers, *rest], out)


def job_of(*all_steps, workers=2):
    config = json.dumps({"steps": all_steps}, default=str)
    return replace(recordmill("run", CONFIG, workers=workers), config=config)


def steps(*before_write, workers=2, to="tfrecord", write=()):
    return job_of(
        *before_write, {"type": f"write_{to}", "path": OUT, **dict(write)}, workers=workers
    )


def inside(script, *words, python=sys.executable, out=OUT):
    """A job in peers.py or library.py, which times itself after its imports."""
    return Job([python, Path(__file__).with_name(script), *words], out)


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).glob("part-*"))
