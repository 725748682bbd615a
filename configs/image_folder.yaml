# Pictures in folders like input/train/cat/1.jpg to shards with the encoded bytes and a label id.
params:
  input: null
  output: null
  shard_size: 150MB
  max_bad_rows: 0
steps:
  - type: read_files
    path: ${input}
    extensions: [jpg, jpeg, png, gif, bmp, webp, tif, tiff]
    pattern: "{split}/{class}/*"
  - type: deduplicate
    key: content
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

  - type: vocabulary
    input: parts.train
    fit_on: parts.train
    columns: label
    order: value
    unknown: error
    path: ${output}/labels.json
  - type: assign_shards
    bytes_per_shard: ${shard_size}
    shuffle: true
  - type: write_tfrecord
    path: ${output}/train

  - {type: vocabulary, input: parts.eval, path: "${output}/labels.json"}
  - {type: write_tfrecord, path: "${output}/eval"}

  - {type: vocabulary, input: parts.test, path: "${output}/labels.json"}
  - {type: write_tfrecord, path: "${output}/test"}
