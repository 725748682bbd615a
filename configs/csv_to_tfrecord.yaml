# CSV files to equal, shuffled TFRecord shards.
params:
  input: null
  output: null
  shards: 4
  seed: 0
  compression: none
seed: ${seed}
steps:
  - type: read_csv
    path: ${input}
  - type: assign_shards
    num_shards: ${shards}
    shuffle: true
  - type: write_tfrecord
    path: ${output}
    compression: ${compression}
