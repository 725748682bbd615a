"""TFRecord files of tf.Example, tf.SequenceExample or raw records."""
