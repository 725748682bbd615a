# One day's partition of a table, split by user, to TFRecord. A missing day is an error.
params:
  table: null
  day: null
  output: null
  format: delta             # or iceberg, or odps with ODPS_ENDPOINT set
  partition: ds=${day}
  user: user_id
  seed: 0
seed: ${seed}
steps:
  - type: read_${format}
    table: ${table}
    partition: ${partition}
  - type: split
    key: ${user}
    fractions: {train: 0.9, eval: 0.1}
  - type: write_tfrecord
    input: split.train
    path: ${output}/train
  - type: write_tfrecord
    input: split.eval
    path: ${output}/eval
