"""Python steps that keep, drop and add rows, or show how they were run."""

import os
import time
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa


def same(batch):
    return batch


def drop_thirds(batch):
    return batch.filter(batch["id"].to_numpy() % 3 > 0)


def evens(batch):
    return batch.filter(batch["id"].to_numpy() % 2 == 0)


def twice(batch):
    doubled = batch.take(np.repeat(np.arange(len(batch)), 2))
    ids = 2 * doubled["id"].to_numpy() + np.arange(len(doubled)) % 2
    return doubled.set_column(batch.schema.get_field_index("id"), "id", pa.array(ids))


def by_batch(batch, folder):
    """Drops rows, and shows where its batch began. It leaves a file named after its process."""
    (Path(folder) / f"pid-{os.getpid()}").touch()
    first = np.repeat(batch["id"].to_numpy()[:1], len(batch))
    return drop_thirds(batch.append_column("first", pa.array(first)))


def fail_at(batch, id):
    if id in batch["id"].to_numpy():
        raise ValueError(f"no {id}, please")
    return batch


def first_waits_for_the_rest(batch, folder, rows):
    """The batch with id 0 ends only once all other rows have been seen."""
    if len(batch):
        (Path(folder) / f"rows-{batch['id'][0]}-{len(batch)}").touch()
        while batch["id"][0].as_py() == 0 and _rows_seen(folder) < rows:
            time.sleep(0.01)
    return batch


def _rows_seen(folder):
    return sum(int(path.name.split("-")[2]) for path in Path(folder).glob("rows-*"))


def note_company(batch, folder):
    """Adds how many calls were running at once."""
    mine = Path(folder) / f"running-{uuid.uuid4().hex}"
    mine.touch()
    time.sleep(0.02)
    running = len(list(Path(folder).glob("running-*")))
    mine.unlink()
    return batch.append_column("running", pa.array([running] * len(batch), pa.int64()))
