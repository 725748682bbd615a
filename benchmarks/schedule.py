"""Predicts a job's speed-up on many cores: `python -m benchmarks.schedule criteo --gigabytes 1`.

It runs the job on one worker and records every task, replays the record on more cores, and then
runs the job on two workers to see how well the replay foretold that.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import data, text_data
from benchmarks.measure import OUT, ROOT, recordmill
from benchmarks.replay import gil_share, predict, tasks_of

_CLICK_BYTES, _RATING_BYTES, _CHAT_BYTES = 254, 25, 1100


def _ready_made(name, **inputs):
    return ["run", name, *(f"--set={k}={v}" for k, v in (inputs | {"output": OUT}).items())]


def _pretrain(size):
    corpus = text_data.corpus(size // 10**6)
    return _ready_made("pretrain", **{name: corpus / name for name in ("web", "other", "evals")})


JOBS = {
    "convert": lambda size: ["convert", data.clicks(size // _CLICK_BYTES), OUT],
    "criteo": lambda size: _ready_made("criteo", input=data.clicks(size // _CLICK_BYTES)),
    "movielens": lambda size: _ready_made("movielens", input=data.movielens(size // _RATING_BYTES)),
    "pretrain": _pretrain,
    "chat_sft": lambda size: _ready_made("chat_sft", input=text_data.chats(size // _CHAT_BYTES)),
}


def record(words, target):
    sampler = target.with_name("gil_sampler.so")
    source = Path(__file__).with_name("gil_sampler.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", sampler, source], check=True)
    command = [sys.executable, "-m", "benchmarks.recording", sampler, target, *words]
    began = time.time()
    done = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stderr[-3000:]}")
    target.write_text(json.dumps(json.loads(target.read_text()) | {"began": began}))


def report(name, recorded, cores):
    alone, many = predict(recorded, 1), predict(recorded, cores)
    tasks = tasks_of(recorded["waves"])
    measured = recorded["ended"] - recorded["began"]
    yield (
        f"{name}, {recorded['input_bytes'] / 1e9:.2f} GB: {measured:.1f} s on 1 worker, "
        f"{len(tasks):,} tasks, which held the GIL for {gil_share(tasks):.0%} of their time"
    )
    idle = 1 - sum(task["cpu"] for task in tasks) / sum(task["seconds"] for task in tasks)
    yield f"  For {idle:.0%} they waited, as for the disk. The replay lets those waits overlap."
    yield f"  {'':52} {'1 core':>8} {cores:>3} cores"
    parts = {"start-up and planning": "start_up", "starting processes": "process_start"}
    parts |= {"barriers": "barriers", "removing spills": "removals", "commit": "commit"}
    for what, part in parts.items():
        yield f"  {what:52} {getattr(alone, part):8.2f} {getattr(many, part):9.2f}"
    for wave, before, after in zip(recorded["waves"], alone.waves, many.waves, strict=True):
        if after > 0.02 * many.seconds:
            stages = (f"{s['label']} ({len(s['tasks'])})" for s in wave["stages"].values())
            yield f"  {', '.join(stages)[:52]:52} {before:8.2f} {after:9.2f}"
    rest = (measured - alone.start_up) / (many.seconds - many.start_up - many.process_start)
    yield (
        f"  predicted on {cores} cores: {many.seconds:.1f} s, {measured / many.seconds:.1f} times "
        f"as fast ({rest:.1f} with all start-up left out)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--gigabytes", type=float, default=1, help="of input")
    parser.add_argument("--cores", type=int, default=32)
    parser.add_argument("--no-check", action="store_true", help="skip the run on two workers")
    parser.add_argument("--replay", action="store_true", help="run nothing: use the last record")
    given = parser.parse_args()
    for name in given.jobs:
        target = data.FOLDER / f"schedule-{name}-{given.gigabytes:g}.json"
        if not given.replay:
            words = JOBS[name](int(given.gigabytes * 1e9))
            shutil.rmtree(OUT, ignore_errors=True)
            subprocess.run(["sync"], check=True)
            record(words, target)
        recorded = json.loads(target.read_text())
        print(*report(name, recorded, given.cores), sep="\n", flush=True)
        if not (given.replay or given.no_check):
            predicted, real = predict(recorded, 2).seconds, recordmill(*words).run().wall
            error = predicted / real - 1
            print(f"  2 workers: predicted {predicted:.1f} s, measured {real:.1f} s ({error:+.0%})")
        shutil.rmtree(OUT, ignore_errors=True)


if __name__ == "__main__":
    main()
