"""Prepare training datasets with Apache Beam and Arrow, without TensorFlow.

Sources and sinks are in `recordmill.io_connectors`, and transforms in `recordmill.transforms`.
"""

from recordmill.lazy import lazy_exports
from recordmill.version import VERSION

__version__ = VERSION

_EXPORTS = {
    "contracts": "Context Output Receipt Run Sink Source SourcePlan Split Ticket",
    "errors": "ConfigError DataError OutputConflictError RecordmillError ShardingNotFoundError "
    "StorageError WrongGuessError",
    "io_connectors.checkpoint.reader": "CheckpointReader",
    "io_connectors.file_io": "CompressionType FileIO",
    "loaders.dataset": "open_dataset",
    "loaders.directory": "DirectoryLoader Loader",
    "loaders.fixed_length_reader": "FixedLengthRecordReader",
    "loaders.record_input": "RecordInput",
    "pipelines.driver": "run",
    "pipelines.execution": "pipeline",
    "pipelines.summary": "Summary",
}

__all__, __getattr__ = lazy_exports(
    __name__,
    [f"recordmill.{module}:{name}" for module, names in _EXPORTS.items() for name in names.split()],
)
