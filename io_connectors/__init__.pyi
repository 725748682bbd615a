# The registry of connectors. `FixedLengthSource` is `read_fixed_length` in a config.
from recordmill.io_connectors.formats.array_record.sink import ArrayRecordSink as ArrayRecordSink
from recordmill.io_connectors.formats.array_record.source import (
    ArrayRecordSource as ArrayRecordSource,
)
from recordmill.io_connectors.formats.arrow.sink import ArrowSink as ArrowSink
from recordmill.io_connectors.formats.arrow.source import ArrowSource as ArrowSource
from recordmill.io_connectors.formats.avro.source import AvroSource as AvroSource
from recordmill.io_connectors.formats.checkpoint.source import CheckpointSource as CheckpointSource
from recordmill.io_connectors.formats.csv.sink import CsvSink as CsvSink
from recordmill.io_connectors.formats.csv.source import CsvSource as CsvSource
from recordmill.io_connectors.formats.excel.source import ExcelSource as ExcelSource
from recordmill.io_connectors.formats.files.source import FilesSource as FilesSource
from recordmill.io_connectors.formats.fixed_length.sink import FixedLengthSink as FixedLengthSink
from recordmill.io_connectors.formats.fixed_length.source import (
    FixedLengthSource as FixedLengthSource,
)
from recordmill.io_connectors.formats.jsonl.array_source import JsonSource as JsonSource
from recordmill.io_connectors.formats.jsonl.sink import JsonlSink as JsonlSink
from recordmill.io_connectors.formats.jsonl.source import JsonlSource as JsonlSource
from recordmill.io_connectors.formats.megatron.sink import MegatronSink as MegatronSink
from recordmill.io_connectors.formats.megatron.source import MegatronSource as MegatronSource
from recordmill.io_connectors.formats.orc import OrcSource as OrcSource
from recordmill.io_connectors.formats.parquet.sink import ParquetSink as ParquetSink
from recordmill.io_connectors.formats.parquet.source import ParquetSource as ParquetSource
from recordmill.io_connectors.formats.text import TextSource as TextSource
from recordmill.io_connectors.formats.tfrecord.events import EventsSource as EventsSource
from recordmill.io_connectors.formats.tfrecord.sink import TFRecordSink as TFRecordSink
from recordmill.io_connectors.formats.tfrecord.source import TFRecordSource as TFRecordSource
from recordmill.io_connectors.formats.warc.source import WarcSource as WarcSource
from recordmill.io_connectors.formats.webdataset.sink import WebDatasetSink as WebDatasetSink
from recordmill.io_connectors.formats.webdataset.source import WebDatasetSource as WebDatasetSource
from recordmill.io_connectors.tables.delta.sink import DeltaSink as DeltaSink
from recordmill.io_connectors.tables.delta.source import DeltaSource as DeltaSource
from recordmill.io_connectors.tables.frames import FrameSource as FrameSource
from recordmill.io_connectors.tables.iceberg.sink import IcebergSink as IcebergSink
from recordmill.io_connectors.tables.iceberg.source import IcebergSource as IcebergSource
from recordmill.io_connectors.tables.odps.sink import OdpsSink as OdpsSink
from recordmill.io_connectors.tables.odps.source import OdpsSource as OdpsSource
from recordmill.io_connectors.tables.sql.source import SqlSource as SqlSource
