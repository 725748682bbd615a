# Pictures and captions of one name to shuffled WebDataset shards.
# Needs the extra `image`. For `format: array_record`, add `array-record`.
params:
  input: null         # A folder of pairs such as cat.jpg and cat.txt.
  output: null        # The folder to write.
  format: webdataset  # webdataset or array_record.
  size: 256           # The shorter side, in pixels.
  shard_size: 500MB   # The size of a file.
  max_bad_rows: 0     # How many lone or broken files to set aside before failing.
  seed: 0             # Another seed gives another shuffle.
seed: ${seed}
steps:
  # One row for each name, with the columns `stem`, `jpg` and `txt`.
  - type: read_files
    path: ${input}
    group_by: stem
    members:
      jpg: [jpg, jpeg, png, webp, gif, bmp, tif, tiff]
      txt: [txt, caption]
    max_bad_rows: ${max_bad_rows}
  # Of files with equal bytes, the first stays.
  - {type: deduplicate, key: jpg}
  # Decodes each picture, turns it upright and resizes it.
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
  # `stem` becomes the sample's key, and each other column a file in the shard.
  - {type: select, columns: [stem, jpg, txt, json]}
  - {type: assign_shards, bytes_per_shard: "${shard_size}", shuffle: true}
  - {type: "write_${format}", path: "${output}"}
