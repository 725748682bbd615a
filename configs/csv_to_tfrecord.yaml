# CSV files to equal, shuffled TFRecord shards.
params:
  input: null        # A file, folder, glob or URL.
  output: null       # The folder to write.
  shards: 4          # How many files to write.
  seed: 0            # Another seed gives another shuffle.
  compression: none  # none, gzip, zlib, bzip2, zstd or xz.
seed: ${seed}
steps:
  # Types are inferred. To declare some, add `schema: {zip: string}`.
  - type: read_csv
    path: ${input}
  # All rows are shuffled together, and then cut into equal files.
  - type: assign_shards
    num_shards: ${shards}
    shuffle: true
  - type: write_tfrecord
    path: ${output}
    compression: ${compression}
