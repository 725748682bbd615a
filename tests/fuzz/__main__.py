"""Fuzzes the kernels and parsers. One may return, or raise one of our errors, and nothing else.

A target is a function `fuzz_<name>(rng, folder)` in targets/. With no names given, all run, and
every function of every kernel must be reached.
"""

import argparse
import os
import random
import sys

from tests.fuzz import build, guards, running


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help="names of targets, or of files in targets/")
    parser.add_argument("--seconds", type=float, default=600, help="shared among the targets")
    parser.add_argument("--runs", type=int, help="so many of each target, however long they take")
    parser.add_argument("--seed", type=int, default=random.getrandbits(40), help="of the first run")
    parser.add_argument("--plain", action="store_true", help="use the usual build, unsanitized")
    asked = parser.parse_args()
    if not asked.plain and "libasan" not in os.environ.get("LD_PRELOAD", ""):
        build.build()
        os.execve(sys.executable, sys.orig_argv, build.environment())
    guards.install(sanitized=not asked.plain)
    try:
        targets = running.chosen(asked.targets)
    except LookupError as unknown:
        parser.error(unknown.args[0])
    print(f"seed {asked.seed}", flush=True)
    findings, reached = 0, set()
    for name, target in targets.items():
        tally = running.run(name, target, asked.seed, asked.runs, asked.seconds / len(targets))
        print(f"{name:20}{tally.runs:>9,} runs{tally.refused:>9,} refused", end="")
        print(f"{tally.findings:>4} findings", flush=True)
        findings, reached = findings + tally.findings, reached | tally.reached
    missed = [] if asked.targets else sorted(guards.entries() - reached)
    for entry in missed:
        print(f"no target reached {entry}")
    return int(bool(findings or missed))


if __name__ == "__main__":
    sys.exit(main())
