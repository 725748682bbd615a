"""EasyTransfer's readers and writers, without TensorFlow."""

from recordmill.loaders.easytransfer.readers import (
    BundleCSVReader,
    BundleTFRecordReader,
    CSVReader,
    OdpsTableReader,
    TFRecordReader,
)
from recordmill.loaders.easytransfer.stages import END, EndOfDataError, Stage
from recordmill.loaders.easytransfer.writers import CSVWriter, OdpsTableWriter, TFRecordWriter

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
