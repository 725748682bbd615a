# tf.Example records to CSV files, in order.
params:
  input: null   # A file, folder, glob or URL.
  output: null  # The folder to write.
  shards: 1     # How many files to write.
steps:
  # Each feature becomes a column. To declare a type, add `schema: {ids: list<int64>}`.
  - type: read_tfrecord
    path: ${input}
  - type: assign_shards
    num_shards: ${shards}
  - type: write_csv
    path: ${output}
