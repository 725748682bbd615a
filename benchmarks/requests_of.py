"""The median time of a Criteo request: requests_of.py DATASET CSV OUT FORM ROWS."""

import json
import statistics
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import yaml

import recordmill

CRITEO = yaml.safe_load((Path(__file__).parents[1] / "configs/criteo.yaml").read_text())["steps"]


def median_seconds(answer, requests):
    seconds = []
    for request in requests:
        began = time.perf_counter()
        answer(request)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def main(dataset, source, out, form, rows):
    transform = recordmill.load_transform(dataset)
    fields = transform.input_schema
    options = pyarrow.csv.ConvertOptions(column_types=fields, strings_can_be_null=True)
    blocks = pyarrow.csv.ReadOptions(block_size=(1 << 20) + rows * (128 << 10))
    logs = pa.table(next(pyarrow.csv.open_csv(source, blocks, convert_options=options)))
    # Each request has other rows, so that none finds its ids in the processor's cache.
    tables = [logs.slice(number * rows, rows) for number in range(300)]
    if form == "arrow":
        return median_seconds(transform, tables)
    if form == "dicts":
        lists = (table.to_pylist() for table in tables)
        return median_seconds(transform, (own if rows > 1 else own[0] for own in lists))

    def as_file(number):
        path = Path(out, f"{number}.csv")
        path.parent.mkdir(exist_ok=True)
        unquoted = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        pyarrow.csv.write_csv(tables[number], path, unquoted)
        return path

    def run(path):
        read = CRITEO[0] | {"path": str(path), "header": True}
        vocabulary = {"type": "vocabulary", "path": str(Path(dataset).with_name("vocabulary.json"))}
        write = {"type": "write_tfrecord", "path": f"{path}.out"}
        recordmill.run({"steps": [read, *CRITEO[1:3], vocabulary, write]})

    return median_seconds(run, map(as_file, range(7)))


if __name__ == "__main__":
    seconds = main(*sys.argv[1:-1], int(sys.argv[-1]))
    print(json.dumps({"cpu": seconds, "wall": seconds}))
