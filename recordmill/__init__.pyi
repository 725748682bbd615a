from recordmill.contracts import Context as Context
from recordmill.contracts import Output as Output
from recordmill.contracts import Receipt as Receipt
from recordmill.contracts import Run as Run
from recordmill.contracts import Sink as Sink
from recordmill.contracts import Source as Source
from recordmill.contracts import SourcePlan as SourcePlan
from recordmill.contracts import Split as Split
from recordmill.contracts import Ticket as Ticket
from recordmill.errors import ConfigError as ConfigError
from recordmill.errors import DataError as DataError
from recordmill.errors import OutputConflictError as OutputConflictError
from recordmill.errors import RecordmillError as RecordmillError
from recordmill.errors import ShardingNotFoundError as ShardingNotFoundError
from recordmill.errors import StorageError as StorageError
from recordmill.errors import WrongGuessError as WrongGuessError
from recordmill.io_connectors.formats.checkpoint.reader import CheckpointReader as CheckpointReader
from recordmill.io_connectors.storage.file_io import CompressionType as CompressionType
from recordmill.io_connectors.storage.file_io import FileIO as FileIO
from recordmill.loaders.compat.directory import DirectoryLoader as DirectoryLoader
from recordmill.loaders.compat.directory import Loader as Loader
from recordmill.loaders.compat.fixed_length_reader import (
    FixedLengthRecordReader as FixedLengthRecordReader,
)
from recordmill.loaders.compat.record_input import RecordInput as RecordInput
from recordmill.loaders.dataset import open_dataset as open_dataset
from recordmill.loaders.mixture import mix_datasets as mix_datasets
from recordmill.pipelines.api import run as run
from recordmill.pipelines.beam.ptransforms.managed import pipeline as pipeline
from recordmill.pipelines.diff import diff as diff
from recordmill.pipelines.fluent.readers import read_array_record as read_array_record
from recordmill.pipelines.fluent.readers import read_arrow as read_arrow
from recordmill.pipelines.fluent.readers import read_avro as read_avro
from recordmill.pipelines.fluent.readers import read_checkpoint as read_checkpoint
from recordmill.pipelines.fluent.readers import read_csv as read_csv
from recordmill.pipelines.fluent.readers import read_delta as read_delta
from recordmill.pipelines.fluent.readers import read_events as read_events
from recordmill.pipelines.fluent.readers import read_excel as read_excel
from recordmill.pipelines.fluent.readers import read_files as read_files
from recordmill.pipelines.fluent.readers import read_fixed_length as read_fixed_length
from recordmill.pipelines.fluent.readers import read_frame as read_frame
from recordmill.pipelines.fluent.readers import read_iceberg as read_iceberg
from recordmill.pipelines.fluent.readers import read_json as read_json
from recordmill.pipelines.fluent.readers import read_jsonl as read_jsonl
from recordmill.pipelines.fluent.readers import read_megatron as read_megatron
from recordmill.pipelines.fluent.readers import read_odps as read_odps
from recordmill.pipelines.fluent.readers import read_orc as read_orc
from recordmill.pipelines.fluent.readers import read_parquet as read_parquet
from recordmill.pipelines.fluent.readers import read_sql as read_sql
from recordmill.pipelines.fluent.readers import read_tfrecord as read_tfrecord
from recordmill.pipelines.fluent.readers import read_webdataset as read_webdataset
from recordmill.pipelines.fluent.values import Job as Job
from recordmill.pipelines.fluent.values import Rows as Rows
from recordmill.pipelines.summary import Summary as Summary
from recordmill.pipelines.trace.api import trace as trace
from recordmill.serving.transform import load_transform as load_transform

__version__: str
