"""For jobs that time themselves, once their imports and set-up are done."""

import contextlib
import json
import os
import time


@contextlib.contextmanager
def clock():
    cpu, wall = sum(os.times()[:4]), time.monotonic()
    yield
    print(
        json.dumps({"cpu": sum(os.times()[:4]) - cpu, "wall": time.monotonic() - wall}), flush=True
    )
