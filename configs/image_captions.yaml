# Pictures and captions of one name, as in cat.jpg and cat.txt, to shuffled WebDataset shards.
# With `format=array_record`, to ArrayRecord.
params:
  input: null
  output: null
  format: webdataset
  size: 256
  shard_size: 500MB
  max_bad_rows: 0
  seed: 0
seed: ${seed}
steps:
  - type: read_files
    path: ${input}
    group_by: stem
    members:
      jpg: [jpg, jpeg, png, webp, gif, bmp, tif, tiff]
      txt: [txt, caption]
    max_bad_rows: ${max_bad_rows}
  - {type: deduplicate, key: jpg}
  - type: image
    column: jpg
    resize: ${size}
    rgb: true
    encode_as: jpeg
    max_bad_rows: ${max_bad_rows}
  - type: derive
    columns:
      txt: trim(txt, ' ' || chr(9) || chr(10) || chr(13))
      json: "{'height': height, 'width': width}"
  - {type: select, columns: [stem, jpg, txt, json]}
  - {type: assign_shards, bytes_per_shard: "${shard_size}", shuffle: true}
  - {type: "write_${format}", path: "${output}"}
