"""Ours as a library, timed as the peers are: library.py JOB ARGUMENTS."""

import json
import sys
import uuid

import pyarrow as pa
from clock import clock
from peers import BATCH, loaded

import recordmill
from recordmill.io_connectors import TFRecordSink


def encode(arrow_file, out, copies=1):
    batches, sink = loaded(arrow_file) * int(copies), TFRecordSink(path=out)
    run = recordmill.Run(id=uuid.uuid4().hex, fingerprint=uuid.uuid4().hex)
    with clock():
        ticket = sink.begin(run, batches[0].schema)
        sink.commit(ticket, [sink.write(ticket, 0, batches, recordmill.Context())])


def batches(folder, batch):
    data = recordmill.open_dataset(folder)
    with clock():
        for _ in data.batches(batch_size=int(batch)):
            pass


def record_input(folder, rows):
    records = iter(recordmill.RecordInput(f"{folder}/part-*", batch_size=BATCH))
    with clock():
        for _ in range(int(rows) // BATCH):
            next(records)


def serve(folder, request):
    with clock():
        recordmill.load_transform(folder)(json.loads(request))


def frame(arrow_file, out):
    file = pa.ipc.open_file(pa.OSFile(arrow_file))
    batches = map(file.get_batch, range(file.num_record_batches))
    stream = pa.RecordBatchReader.from_batches(file.schema, batches)
    steps = [{"type": "read_frame", "name": "rows"}, {"type": "write_tfrecord", "path": out}]
    recordmill.run({"steps": steps}, inputs={"rows": stream}, workers=2)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
