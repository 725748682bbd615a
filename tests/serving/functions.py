"""Python steps for the tests."""

from pathlib import Path

import pyarrow.compute as pc


def add_from_file(batch):
    return {"id": pc.add(batch["id"], int(Path("offset.txt").read_text()))}


def doubled(batch):
    return batch.append_column("twice", pc.multiply(batch["n"], 2))


def only_positive(batch):
    return batch.filter(pc.greater(batch["n"], 0))
