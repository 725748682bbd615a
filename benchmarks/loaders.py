"""Loaders, each timed after its imports: loaders.py JOB ARGUMENTS."""

import itertools
import json
import os
import sys
import time

import numpy as np
from clock import clock

BATCH = 1024


def drain(batches, rows=None):
    for _ in itertools.islice(batches, rows and int(rows) // BATCH):
        pass


def ours(path):
    import recordmill.loaders.dataset

    with clock():
        drain(recordmill.open_dataset(path).stream(BATCH, seed=1))


def first_batch(path, share):
    """From opening the dataset. Many times over, since once is too quick for the clock."""
    import recordmill

    def once(epoch):
        stream = recordmill.open_dataset(path).stream(BATCH, seed=1, epochs=None)
        stream.load_state_dict(
            stream.state_after(int((epoch + float(share)) * stream.steps_per_epoch))
        )
        next(stream)

    once(0)
    seconds = []
    for epoch in range(1, 16):
        time.sleep(0.3)  # The last stream is still reading ahead.
        start = time.monotonic()
        once(epoch)
        seconds.append(time.monotonic() - start)
    print(json.dumps({"cpu": 0, "wall": float(np.median(seconds))}))


def second_epoch(path, cache):
    """Gives the first epoch's wall time as `cpu`, and the median of the next three as `wall`."""
    import recordmill

    data = recordmill.open_dataset(path)
    seconds = []
    for epoch in range(4):
        start = time.monotonic()
        drain(data.stream(BATCH, seed=1, epoch=epoch, cache_dir=cache))
        seconds.append(time.monotonic() - start)
    print(json.dumps({"cpu": seconds[0], "wall": float(np.median(seconds[1:]))}))


def _tokens(path):
    return np.fromfile(path, np.uint16).reshape(-1, 128)


def write_mosaic(tokens, out):
    from streaming import MDSWriter

    with MDSWriter(out=out, columns={"input_ids": "bytes"}) as writer:
        for row in _tokens(tokens):
            writer.write({"input_ids": row.tobytes()})


def mosaic(path):
    from streaming import StreamingDataset

    with clock():
        rows = iter(StreamingDataset(local=path, shuffle=True, batch_size=BATCH))
        while batch := [row["input_ids"] for row in itertools.islice(rows, BATCH)]:
            np.frombuffer(b"".join(batch), np.uint16).reshape(-1, 128)


def write_grain(tokens, out):
    from array_record.python.array_record_module import ArrayRecordWriter

    os.mkdir(out)
    writer = ArrayRecordWriter(f"{out}/tokens", "group_size:1,uncompressed")
    for row in _tokens(tokens):
        writer.write(row.tobytes())
    writer.close()


def grain(path, threads):
    import grain

    def stacked(rows):
        return np.frombuffer(b"".join(rows), np.uint16).reshape(-1, 128)

    with clock():
        rows = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(f"{path}/tokens"))
        batches = rows.shuffle(seed=1).batch(BATCH, batch_fn=stacked)
        drain(batches.to_iter_dataset(grain.ReadOptions(int(threads), int(threads))))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
