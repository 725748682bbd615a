"""Python steps that let a test watch a run, or hold it up, from another process."""

import os
import time
import uuid
from pathlib import Path


def note_and_wait(batch, folder, from_id=0):
    """Leaves a file named after the batch's first id and this process, then waits for `go`."""
    if len(batch):
        first = batch["id"][0].as_py()
        (Path(folder) / f"seen-{first}-{os.getpid()}-{uuid.uuid4().hex}").touch()
        deadline = time.monotonic() + 120
        while first >= from_id and not (Path(folder) / "go").exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)
    return batch


def fail_first(batch, folder):
    if len(batch) and batch["id"][0].as_py() == 0:
        raise ValueError("the first chunk")
    time.sleep(0.05)
    return note_and_wait(batch, folder, from_id=10**9)


def with_any(batch, **arguments):
    return batch
