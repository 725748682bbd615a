"""Timing whole processes, and work inside one."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data import FOLDER

ROOT = Path(__file__).resolve().parents[1]
RECORDMILL = Path(sys.executable).with_name("recordmill")
PEER_PYTHON = ROOT / ".venv-peers/bin/python"
OUT = FOLDER / "out"
REPEATS = int(os.environ.get("REPEATS", "3"))
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3"}


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    """User and system seconds, over all threads."""
    megabytes: float
    """Peak resident memory."""


def _once(command, out):
    shutil.rmtree(out, ignore_errors=True)
    # Otherwise the kernel writes the last run's files back during this one.
    os.sync()
    timed = [sys.executable, "-S", Path(__file__).with_name("stopwatch.py"), *command]
    done = subprocess.run(
        list(map(str, timed)), capture_output=True, text=True, env=os.environ | _QUIET
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    *printed, whole = done.stdout.splitlines()
    inner = [json.loads(line) for line in printed if line.startswith('{"cpu"')]
    return json.loads(whole) | (inner[-1] if inner else {})


def process(*command, repeats=REPEATS, out=OUT):
    """The median cost of a command. If it prints its own times, those count instead."""
    runs = [_once(command, out) for _ in range(repeats)]
    return Cost(**{key: statistics.median(run[key] for run in runs) for key in runs[0]})


def recordmill(*words, workers=2, **options):
    """Ours as a whole process, imports included."""
    return process(RECORDMILL, *words, "--workers", workers, **options)


def run_steps(*steps, **options):
    config = FOLDER / "job.yaml"
    config.write_text(
        json.dumps({"steps": [*steps, {"type": "write_tfrecord", "path": OUT}]}, default=str)
    )
    return recordmill("run", config, **options)


def inside(script, *words, python=sys.executable, **options):
    """A job in peers.py or library.py, which times itself after its imports."""
    return process(python, Path(__file__).with_name(script), *words, **options)


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).glob("part-*"))
