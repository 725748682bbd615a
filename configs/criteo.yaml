# Criteo's click logs to features and a shuffled train set.
# Counts become their logarithms, and categories become ids.
params:
  input: null   # A label, 13 counts and 26 categories on each line.
  output: null  # Gets train, eval and vocabulary.json.
  header: true  # The original day_N.gz files have none: set false.
  shards: 16    # How many files the train set has.
  min_count: 5  # A value that is seen less often gets id 0.
  seed: 0       # Decides the split and the shuffle.
seed: ${seed}
steps:
  # Declared, so that an id such as 04e09220 stays text. I1..I13 is thirteen columns.
  - type: read_csv
    path: ${input}
    header: ${header}
    quoting: false
    schema: {label: int64, I1..I13: float64, C1..C26: string}
  - type: fill_null
    columns: {I1..I13: 0, C1..C26: ""}
  # SQL, in which _ stands for each column in turn.
  - type: derive
    columns:
      I1..I13: ln(greatest(_, 0) + 1)::float
  - type: split
    name: parts
    fractions: {train: 0.9, eval: 0.1}

  # Each step from here on applies to both parts. This one is fitted on train alone.
  - type: vocabulary
    fit_on: parts.train
    columns: C1..C26
    min_count: ${min_count}
    path: ${output}/vocabulary.json
  - type: assign_shards
    only: train
    num_shards: ${shards}
    shuffle: true
  - type: write_tfrecord
    path: ${output}
    serve_from: read_csv
