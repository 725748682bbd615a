"""`stream` on 10 million rows."""

import os
import sys
import uuid
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa

import recordmill
from benchmarks import data
from benchmarks.measure import OUT, in_turns, inside
from benchmarks.object_store import slow_s3
from benchmarks.results import Result, costs, versus
from recordmill.io_connectors import MegatronSink, ParquetSink, TFRecordSink

ROWS, PEER_ROWS, BATCH = 10_000_000, 500_000, 1024


def _write(sink, shards, batches_of):
    run = recordmill.Run(id=uuid.uuid4().hex, fingerprint=uuid.uuid4().hex)
    ticket = sink.begin(run, next(batches_of(0)).schema)
    sink.commit(
        ticket, [sink.write(ticket, n, batches_of(n), recordmill.Context()) for n in range(shards)]
    )


@data.kept("")
def click_records(path, rows):
    """The same 500,000 rows in each shard."""
    batches = list(data.click_batches(PEER_ROWS))
    _write(TFRecordSink(path=path), rows // PEER_ROWS, lambda _: iter(batches))


@data.kept("")
def tokens(path, rows):
    def batches(shard):
        for part in range(10):
            ids = np.random.default_rng([shard, part]).integers(
                0, 50_000, PEER_ROWS * 128 // 10, np.int32
            )
            yield pa.record_batch({"input_ids": pa.FixedSizeListArray.from_arrays(ids, 128)})

    _write(MegatronSink(path=path, dtype="uint16"), rows // PEER_ROWS, batches)


def _peer(job, *words):
    own = inside("loaders.py", job, *words)
    packages = f"PYTHONPATH={Path(sys.prefix, 'streaming')}"
    return (
        replace(own, command=["/usr/bin/env", packages, *own.command]) if "mosaic" in job else own
    )


@data.kept("")
def tokens_for(path, peer):
    _peer(f"write_{peer}", next(tokens(PEER_ROWS).glob("*.bin")), path).run()


def _per_million(cost, rows):
    return cost.cpu * 1e6 / rows


def stream_clicks():
    clicks = click_records(ROWS)
    theirs = inside("peers.py", "tf_data", click_records(PEER_ROWS), "clicks", BATCH, "numpy")
    ours, theirs = in_turns(inside("loaders.py", "ours", clicks), theirs)
    figures = _per_million(ours, ROWS), _per_million(theirs, PEER_ROWS)
    yield versus(f"Click log, in {ours.megabytes:.0f} MB", *figures, "tf.data, not shuffled")


def stream():
    clicks = click_records(ROWS)
    peers = {
        "`StreamingDataset`": _peer("mosaic", tokens_for("mosaic")),
        "Grain": _peer("grain", tokens_for("grain"), 0),
    }
    ours, *others = in_turns(inside("loaders.py", "ours", tokens(ROWS)), *peers.values())
    for name, theirs in zip(peers, others, strict=True):
        yield versus("Tokens", _per_million(ours, ROWS), _per_million(theirs, PEER_ROWS), name)
    late, fresh = in_turns(*(inside("loaders.py", "first_batch", clicks, own) for own in (0.9, 0)))
    yield costs("First batch at 90% of an epoch, and at its start", late.wall, fresh.wall, "s")


def remote():
    import s3fs

    with slow_s3(data.FOLDER / "minio", 0.03) as env, mock.patch.dict(os.environ, env):
        store = s3fs.S3FileSystem(skip_instance_cache=True)
        store.mkdir("bucket")
        store.put(str(tokens(ROWS)), "bucket/tokens", recursive=True, batch_size=2)
        places = "s3://bucket/tokens", tokens(ROWS)
        jobs = (inside("loaders.py", "second_epoch", own, OUT) for own in places)
        there, here = in_turns(*jobs, repeats=1)
    yield versus("Tokens from S3, later epochs", there.wall, here.wall, "a local disk", unit="s")
    yield versus("The first epoch", there.cpu, here.wall, "a local disk", unit="s")


@data.kept("")
def by_label(path, format):
    def batches(shard):
        for part in range(10):
            label = np.full(10_000, 10 * shard + part)
            yield pa.record_batch(
                {"label": label, "bytes": pa.repeat(np.random.bytes(250), len(label))}
            )

    kinds = {"tfrecord": TFRecordSink, "parquet": ParquetSink}
    _write(kinds[format](path=path), 100, batches)


def shuffles():
    """10 million rows in 1,000 labels, sorted."""
    # From a cold disk, `global` would take minutes.
    recordmill.open_dataset(by_label("tfrecord"), columns=["label"]).to_arrow()
    for format, shuffle in [("tfrecord", "blocks"), ("parquet", "blocks"), ("tfrecord", "global")]:
        batches = recordmill.open_dataset(by_label(format), columns=["label"]).stream(
            BATCH, shuffle=shuffle
        )
        labels = np.array([own["label"] for own, _ in zip(batches, range(1000), strict=False)])
        counts = [
            np.mean([len(np.unique(own)) for own in labels.reshape(-1, n * BATCH)])
            for n in (1, 1000)
        ]
        yield Result(
            f"{format}, `{shuffle}`", "{:.0f} labels in a batch, {:.0f} in 1,000".format(*counts)
        )


CASES = [stream_clicks, stream, remote, shuffles]
