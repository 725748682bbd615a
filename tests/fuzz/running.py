"""Runs a target in a child process, so that a crash or a hang is a finding like any other."""

import faulthandler
import importlib
import multiprocessing
import random
import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from recordmill.errors import RecordmillError
from tests.fuzz import guards

HANG_SECONDS = 20
_MOST_CRASHES = 3


@dataclass
class Tally:
    runs: int = 0
    refused: int = 0
    """Runs that ended in one of our errors. If nearly all do, the target gets nowhere."""
    findings: int = 0
    reached: set = field(default_factory=set)


def chosen(names):
    found, known = {}, set()
    for file in sorted((Path(__file__).parent / "targets").glob("*.py")):
        module = importlib.import_module(f"tests.fuzz.targets.{file.stem}")
        for name, target in vars(module).items():
            if name.startswith("fuzz_"):
                known |= (own := {file.stem, name.removeprefix("fuzz_")})
                if not names or own & set(names):
                    found[name.removeprefix("fuzz_")] = target
    if unknown := set(names) - known:
        raise LookupError(f"no target {min(unknown)}. There are: {', '.join(sorted(known))}")
    return found


def run(name, target, seed, runs, seconds):
    """Run n has the seed `seed + n`, and depends on no other run."""
    forking, tally = multiprocessing.get_context("fork"), Tally()
    counts, deadline = forking.RawArray("q", 3), time.monotonic() + seconds

    def goes_on():
        return counts[0] < runs if runs else time.monotonic() < deadline

    with tempfile.TemporaryDirectory() as scratch:
        notes = Path(scratch, "reached")
        for _ in range(_MOST_CRASHES):
            work = name, target, seed, goes_on, counts, notes
            child = forking.Process(target=_work, args=work)
            child.start()
            child.join()
            if not child.exitcode:
                tally.reached = set(notes.read_text().split())
                break
            counts[2] += 1
            _announce(name, seed + counts[0] - 1, "crashed or hung")
    tally.runs, tally.refused, tally.findings = counts
    return tally


def _work(name, target, seed, goes_on, counts, notes):
    faulthandler.enable()
    warnings.simplefilter("ignore", UserWarning)
    places = set()
    while goes_on():
        own, counts[0] = seed + counts[0], counts[0] + 1
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            with tempfile.TemporaryDirectory(dir=notes.parent) as folder:
                target(random.Random(own), Path(folder))
        except RecordmillError:
            counts[1] += 1
        except KeyboardInterrupt:
            raise
        # A panic in a Rust library is no `Exception`.
        except BaseException as failure:
            frames = traceback.extract_tb(failure.__traceback__)
            ours = [frame for frame in frames if "site-packages" not in frame.filename]
            if (place := (type(failure), ours[-1].filename, ours[-1].lineno)) not in places:
                places.add(place)
                counts[2] += 1
                traceback.print_exception(failure, limit=-6, chain=False)
                _announce(name, own, f"raised {type(failure).__name__}")
    faulthandler.cancel_dump_traceback_later()
    notes.write_text("\n".join(guards.reached))


def _announce(name, seed, what):
    again = f"python -m tests.fuzz {name} --seed {seed} --runs 1"
    print(f"FINDING: {name} {what}. To repeat it: {again}", flush=True)
