"""Python steps for the tests."""

import threading
import time
from pathlib import Path

import pyarrow.compute as pc

LOCK = threading.Lock()


def add_from_file(batch):
    return {"id": pc.add(batch["id"], int(Path("offset.txt").read_text()))}


def doubled(batch):
    return batch.append_column("twice", pc.multiply(batch["n"], 2))


def only_positive(batch):
    return batch.filter(pc.greater(batch["n"], 0))


def holding_a_lock(batch):
    """For `n` tenths of a second, as a native library holds one for the whole process."""
    with LOCK:
        time.sleep(sum(batch["n"].to_pylist()) / 10)
    return batch
