"""ArrayRecord, the format of Grain. Its records are those of TFRecord."""
