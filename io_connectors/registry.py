"""The connectors by format. A config calls them `read_<format>` and `write_<format>`."""

_HERE = "recordmill.io_connectors"

SOURCES = {
    "csv": f"{_HERE}.csv.source:CsvSource",
    "tfrecord": f"{_HERE}.tfrecord.source:TFRecordSource",
    "fixed_length": f"{_HERE}.fixed_length.source:FixedLengthSource",
    "parquet": f"{_HERE}.parquet.source:ParquetSource",
    "jsonl": f"{_HERE}.jsonl.source:JsonlSource",
    "files": f"{_HERE}.files:FilesSource",
    "events": f"{_HERE}.events:EventsSource",
    "checkpoint": f"{_HERE}.checkpoint.source:CheckpointSource",
    "odps": f"{_HERE}.tables.odps.source:OdpsSource",
    "iceberg": f"{_HERE}.tables.iceberg.source:IcebergSource",
    "delta": f"{_HERE}.tables.delta.source:DeltaSource",
}

SINKS = {
    "csv": f"{_HERE}.csv.sink:CsvSink",
    "tfrecord": f"{_HERE}.tfrecord.sink:TFRecordSink",
    "fixed_length": f"{_HERE}.fixed_length.sink:FixedLengthSink",
    "parquet": f"{_HERE}.parquet.sink:ParquetSink",
    "jsonl": f"{_HERE}.jsonl.sink:JsonlSink",
    "odps": f"{_HERE}.tables.odps.sink:OdpsSink",
    "iceberg": f"{_HERE}.tables.iceberg.sink:IcebergSink",
    "delta": f"{_HERE}.tables.delta.sink:DeltaSink",
}
