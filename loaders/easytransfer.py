"""EasyTransfer's readers and writers, without TensorFlow."""

from recordmill.loaders.compat.easytransfer.readers import (
    BundleCSVReader,
    BundleTFRecordReader,
    CSVReader,
    OdpsTableReader,
    TFRecordReader,
)
from recordmill.loaders.compat.easytransfer.stages import END, EndOfDataError, Stage
from recordmill.loaders.compat.easytransfer.writers import (
    CSVWriter,
    OdpsTableWriter,
    TFRecordWriter,
)

__all__ = [
    "END",
    "BundleCSVReader",
    "BundleTFRecordReader",
    "CSVReader",
    "CSVWriter",
    "EndOfDataError",
    "OdpsTableReader",
    "OdpsTableWriter",
    "Stage",
    "TFRecordReader",
    "TFRecordWriter",
]
