# TFRecord files to another number of shards. Records are copied as they are, whatever they hold.
params:
  input: null
  output: null
  shards: null
  shuffle: false
  seed: 0
  compression: none
seed: ${seed}
steps:
  - type: read_tfrecord
    path: ${input}
    record: raw
  - type: assign_shards
    num_shards: ${shards}
    shuffle: ${shuffle}
  - type: write_tfrecord
    path: ${output}
    record: raw
    compression: ${compression}
