"""Numbered rows in every format that we write."""

import pyarrow as pa

import recordmill
from recordmill.io_connectors.registry import SINKS
from recordmill.lazy import load
from tests.support.helpers import write_table

FORMATS = {
    **{name: (name, {}) for name in ("tfrecord", "csv", "jsonl", "arrow", "megatron")},
    **{name: (name, {}) for name in ("webdataset", "array_record")},
    "parquet": ("parquet", {"row_group_bytes": 1}),
    "fixed": ("fixed_length", {"header_hex": "ab", "footer_hex": "cdef"}),
    "tfrecord in gzip": ("tfrecord", {"compression": "gzip"}),
    "tfrecord in zlib": ("tfrecord", {"compression": "zlib", "compression_level": 6}),
    "csv in bzip2": ("csv", {"compression": "bzip2"}),
    "jsonl in zstd": ("jsonl", {"compression": "zstd"}),
    "fixed in xz": (
        "fixed_length",
        {"compression": "xz", "compression_level": 1, "footer_hex": "cd"},
    ),
    "tar in gzip": ("webdataset", {"compression": "gzip"}),
    "arrow stream": ("arrow", {"layout": "stream", "compression": "lz4"}),
    "plain array_record": ("array_record", {"compression": "none"}),
}


def written(path, rows, format="tfrecord", shards=1, width=2, batch=None, first=0):
    """Each row's `input_ids` start with its number."""
    ids = pa.array(
        [
            [n, *((n * 7919 + at) ** 2 % 65521 for at in range(1, width))]
            for n in range(first, first + rows)
        ],
        pa.list_(pa.int32(), width),
    )
    table = pa.Table.from_batches(
        pa.table({"input_ids": ids}).to_batches(batch), pa.schema({"input_ids": ids.type})
    )
    name, options = FORMATS[format]
    write_table(load(SINKS[name])(path=path, allow_empty=True, **options), table, shards)
    return recordmill.open_dataset(path)


def numbers(batch):
    return batch["input_ids"][:, 0].tolist()


def steps_of(data, size, world_size=1, **options):
    """Each step's rows, over all ranks."""
    ranks = (data.stream(size, rank=n, world_size=world_size, **options) for n in range(world_size))
    return [[row for batch in step for row in numbers(batch)] for step in zip(*ranks, strict=True)]
