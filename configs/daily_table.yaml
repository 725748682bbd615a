# One day's partition of a table, split by user, to TFRecord.
# Needs the extra `delta`. For another `format`, install `iceberg` or `odps` instead.
params:
  table: null           # The table's folder, name or URL.
  day: null             # Such as 2026-01-31. A missing day is an error.
  output: null          # Gets train and eval.
  format: delta         # delta, iceberg, or odps with ODPS_ENDPOINT set.
  partition: ds=${day}  # Which partition holds the day.
  user: user_id         # The column whose rows stay together.
  seed: 0               # Another seed gives another split.
seed: ${seed}
steps:
  - type: read_${format}
    table: ${table}
    partition: ${partition}
  # By the user's hash, so that a user is in the same part on every day.
  - type: split
    key: ${user}
    fractions: {train: 0.9, eval: 0.1}
  - type: write_tfrecord
    path: ${output}
