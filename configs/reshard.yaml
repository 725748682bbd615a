# TFRecord files to another number of shards.
params:
  input: null        # A file, folder, glob or URL.
  output: null       # The folder to write.
  shards: null       # How many files to write.
  shuffle: false     # Whether to shuffle all records.
  seed: 0            # Another seed gives another shuffle.
  compression: none  # none, gzip, zlib, bzip2, zstd or xz.
seed: ${seed}
steps:
  # `raw` copies records as they are, whatever they hold.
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
