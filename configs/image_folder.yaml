# Pictures in a folder for each class to TFRecord, with label ids.
# Needs the extra `image`.
params:
  input: null        # Holds paths such as train/cat/1.jpg and val/dog/2.png.
  output: null       # Gets train, eval, test and labels.json.
  shard_size: 150MB  # The size of a file of the train set.
  max_bad_rows: 0    # How many broken pictures to set aside before failing.
steps:
  # The pattern makes the columns `split` and `class` from each path.
  - type: read_files
    path: ${input}
    extensions: [jpg, jpeg, png, gif, bmp, webp, tif, tiff]
    pattern: "{split}/{class}/*"
  - type: deduplicate
    key: content
  # A picture keeps its bytes unless it must be turned or made RGB.
  - type: image
    rgb: true
    max_bad_rows: ${max_bad_rows}
  - type: derive
    columns: {label: '"class"'}
  - type: select
    columns: [{image: content}, label, class, format, height, width, channels, path, split]
  - type: split
    name: parts
    allow_empty: true
    where:
      train: lower(split) in ('train', 'training')
      eval: lower(split) in ('val', 'valid', 'validation', 'dev', 'eval')
      test: lower(split) = 'test'

  # Ids follow the sorted class names. A class that train lacks fails the run.
  - type: vocabulary
    fit_on: parts.train
    columns: label
    order: value
    unknown: error
    path: ${output}/labels.json
  - type: assign_shards
    only: train
    bytes_per_shard: ${shard_size}
    shuffle: true
  - type: write_tfrecord
    path: ${output}
