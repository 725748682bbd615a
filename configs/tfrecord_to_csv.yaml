# tf.Example records to CSV files, in order.
params:
  input: null
  output: null
  shards: 1
steps:
  - type: read_tfrecord
    path: ${input}
  - type: assign_shards
    num_shards: ${shards}
  - type: write_csv
    path: ${output}
