"""The other ways to do each job: peers.py JOB ARGUMENTS. Their imports are not timed."""

import csv
import glob
import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
from clock import clock

INTEGERS = ["label", *(f"I{number}" for number in range(1, 14))]
STRINGS = [f"C{number}" for number in range(1, 27)]
BATCH = 1024


def click_batches(source):
    types = dict.fromkeys(INTEGERS, pa.int64()) | dict.fromkeys(STRINGS, pa.binary())
    return pyarrow.csv.open_csv(
        source,
        pyarrow.csv.ReadOptions(use_threads=False),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True),
    )


def parse_only(source):
    with clock():
        for _ in click_batches(source):
            pass


def as_lists(batch):
    """The layout that tfx-bsl takes, made without a copy."""

    def as_list(column):
        width = getattr(column.type, "list_size", 1)
        offsets = np.arange(0, width * len(column) + 1, width, dtype=np.int32)
        items = column.flatten() if width > 1 else column
        return pa.ListArray.from_arrays(
            offsets, items, mask=column.is_null() if column.null_count else None
        )

    return pa.record_batch([as_list(column) for column in batch.columns], batch.schema.names)


def write_with_tfx(batches, out, compression=""):
    import tensorflow as tf
    from tfx_bsl.coders import example_coder

    os.makedirs(out)
    # Level 1 is zlib's fastest.
    options = tf.io.TFRecordOptions(compression, compression_level=1 if compression else None)
    encoder = example_coder.RecordBatchToExamplesEncoder()
    # The first call imports more.
    encoder.encode(as_lists(next(iter(batches()))))
    with clock(), tf.io.TFRecordWriter(f"{out}/part-0", options) as writer:
        for batch in batches():
            for record in encoder.encode(as_lists(batch)):
                writer.write(record)


def tfx_chain(source, out, compression=""):
    write_with_tfx(lambda: click_batches(source), out, compression)


def example_of(cells):
    import tensorflow as tf

    example = tf.train.Example()
    features = example.features.feature
    for name, cell in zip(INTEGERS, cells, strict=False):
        if cell:
            features[name].int64_list.value.append(int(cell))
    for name, cell in zip(STRINGS, cells[len(INTEGERS) :], strict=True):
        if cell:
            features[name].bytes_list.value.append(cell.encode())
    return example.SerializeToString()


def beam_own(source, out):
    """Two worker processes. The caller takes off the time of the same job on a few rows."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    from recordmill.pipelines.beam.runners.base import listening_on_loopback

    flags = "--runner=FnApiRunner --direct_num_workers=2 --direct_running_mode=multi_processing"
    with (
        listening_on_loopback(),
        clock(),
        beam.Pipeline(options=PipelineOptions(flags.split())) as p,
    ):
        lines = p | beam.io.ReadFromText(source, skip_header_lines=1)
        records = lines | beam.Map(lambda line: example_of(line.split(",")))
        records | beam.io.WriteToTFRecord(f"{out}/part")


def feature_spec(tf, kind):
    fixed = tf.io.FixedLenFeature
    if kind == "tokens":
        return {name: fixed([128], tf.int64) for name in ("input_ids", "input_mask", "segment_ids")}
    if kind == "images":
        return {"image": fixed([], tf.string), "label": fixed([], tf.int64)}
    return dict.fromkeys(INTEGERS, fixed([], tf.int64, 0)) | dict.fromkeys(
        STRINGS, fixed([], tf.string, "")
    )


def shards(folder):
    return sorted(glob.glob(f"{folder}/part-*"))


def tf_data(folder, kind, batch, as_numpy):
    import tensorflow as tf

    spec = feature_spec(tf, kind)
    data = tf.data.TFRecordDataset(shards(folder), buffer_size=1 << 20).batch(int(batch))
    data = data.map(lambda records: tf.io.parse_example(records, spec))
    with clock():
        for _ in data.as_numpy_iterator() if as_numpy == "numpy" else data:
            pass


def tfx_decode(folder, kind, batch):
    import tensorflow as tf
    from tfx_bsl.coders import example_coder

    decoder = example_coder.ExamplesToRecordBatchDecoder()
    data = tf.data.TFRecordDataset(shards(folder), buffer_size=1 << 20).batch(int(batch))
    with clock():
        for records in data.as_numpy_iterator():
            decoder.DecodeBatch(records.tolist())


def loaded(arrow_file):
    with pa.OSFile(arrow_file) as file:
        return pa.ipc.open_file(file).read_all().to_batches()


def tfx_encode(arrow_file, out):
    batches = loaded(arrow_file)
    write_with_tfx(lambda: batches, out)


def tf_encode(arrow_file, out):
    import tensorflow as tf

    batches = [batch.to_pydict() for batch in loaded(arrow_file)]
    os.makedirs(out)
    with clock(), tf.io.TFRecordWriter(f"{out}/part-0") as writer:
        for columns in batches:
            for values in zip(*columns.values(), strict=True):
                example = tf.train.Example()
                for name, value in zip(columns, values, strict=True):
                    feature = example.features.feature[name]
                    own = feature.bytes_list if isinstance(value, bytes) else feature.int64_list
                    own.value.extend(value if isinstance(value, list) else [value])
                writer.write(example.SerializeToString())


def record_input(folder, rows, threads):
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        op = tf.raw_ops.RecordInput(
            file_pattern=f"{folder}/part-*", batch_size=BATCH, file_parallelism=int(threads)
        )
        next_batch = session.make_callable(op)
        with clock():
            for _ in range(int(rows) // BATCH):
                next_batch()


def tokenize(source):
    import gc

    import tokenizers

    with open(source) as file:
        pairs = list(map(tuple, csv.reader(file)))[1:]
    library = tokenizers.Tokenizer.from_pretrained("google-bert/bert-base-uncased").compile()
    settings = {"padding": tokenizers.Padding(length=128), "truncation": tokenizers.Truncation(128)}
    # One thread costs it the least CPU time.
    tokenizers.set_max_threads(1)
    gc.freeze()
    with clock():
        for start in range(0, len(pairs), BATCH):
            library.encode_batch(pairs[start : start + BATCH], **settings)


def same_data(ours, theirs):
    """Fails unless their records equal the first of ours, as TensorFlow parses them."""
    import tensorflow as tf

    def rows(folder, count):
        records = tf.data.TFRecordDataset(shards(folder)).take(count).batch(10_000)
        # A default that no cell holds keeps a missing value apart from a zero.
        spec = {
            name: f._replace(default_value=-1 if name in INTEGERS else "?")
            for name, f in feature_spec(tf, "clicks").items()
        }
        batches = (tf.io.parse_example(batch, spec).values() for batch in records)
        return sorted(
            row for b in batches for row in zip(*(c.numpy().tolist() for c in b), strict=True)
        )

    wanted = rows(theirs, -1)
    assert wanted and rows(ours, len(wanted)) == wanted, "the outputs differ"


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
