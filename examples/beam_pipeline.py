"""Our transforms around a `beam.Map` of your own: beam_pipeline.py INPUT OUTPUT"""

import sys

import apache_beam as beam

import recordmill
from recordmill.io_connectors import CsvSource, TFRecordSink
from recordmill.transforms import AssignShards, Filter, FromRows, Read, ToRows, Write


def fare_per_mile(row):
    return {"trip_id": row["trip_id"], "fare_per_mile": row["fare"] / row["miles"]}


source, output = sys.argv[1:]
with recordmill.pipeline() as p:
    (
        p
        | Read(CsvSource(path=source))
        | Filter(where="fare is not null and miles > 0")
        | ToRows()
        | beam.Map(fare_per_mile)
        | FromRows({"trip_id": "int64", "fare_per_mile": "float64"})
        | AssignShards(num_shards=2)
        | Write(TFRecordSink(path=output))
    )
