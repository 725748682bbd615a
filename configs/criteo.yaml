# Criteo click logs to features: logs of the counts, ids for the categories, a shuffled train set.
# The original day_N.gz files have no header: run those with --set header=false.
params:
  input: null
  output: null
  header: true
  shards: 16
  min_count: 5
  seed: 0
seed: ${seed}
steps:
  - type: read_csv
    path: ${input}
    header: ${header}
    quoting: false
    schema: {label: int64, I1..I13: float64, C1..C26: string}
  - type: fill_null
    columns: {I1..I13: 0, C1..C26: ""}
  - type: derive
    columns:
      I1..I13: ln(greatest(_, 0) + 1)::float
  - type: split
    name: parts
    fractions: {train: 0.9, eval: 0.1}

  - type: vocabulary
    input: parts.train
    fit_on: parts.train
    columns: C1..C26
    min_count: ${min_count}
    path: ${output}/vocabulary.json
  - type: assign_shards
    num_shards: ${shards}
    shuffle: true
  - type: write_tfrecord
    path: ${output}/train
    serve_from: read_csv

  - type: vocabulary
    input: parts.eval
    path: ${output}/vocabulary.json
  - type: write_tfrecord
    path: ${output}/eval
