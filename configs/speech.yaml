# Clips and transcripts of one name to 16 kHz mono in WebDataset.
# Needs the extra `audio`.
params:
  input: null         # A folder of pairs such as 001.wav and 001.txt.
  output: null        # The folder to write.
  sample_rate: 16000  # Samples a second.
  shortest: 0.5       # Shorter clips are dropped, in seconds.
  longest: 30         # Longer clips are dropped, in seconds.
  shard_size: 500MB   # The size of a file.
  max_bad_rows: 0     # How many lone or broken files to set aside before failing.
  seed: 0             # Another seed gives another shuffle.
seed: ${seed}
steps:
  # One row for each name, with the columns `stem`, `flac` and `txt`.
  - type: read_files
    path: ${input}
    group_by: stem
    members:
      flac: [flac, wav, mp3, ogg, opus, m4a, aac, webm, aiff, aif, sph]
      txt: [txt, lab]
    max_bad_rows: ${max_bad_rows}
  - type: audio
    column: flac
    sample_rate: ${sample_rate}
    mono: true
    encode_as: flac
    max_bad_rows: ${max_bad_rows}
  - {type: filter, where: "seconds between ${shortest} and ${longest}"}
  - type: derive
    columns:
      txt: trim(txt, ' ' || chr(9) || chr(10) || chr(13))
      json: "{'seconds': seconds, 'sample_rate': sample_rate}"
  # `stem` becomes the sample's key, and each other column a file in the shard.
  - {type: select, columns: [stem, flac, txt, json]}
  - {type: assign_shards, bytes_per_shard: "${shard_size}", shuffle: true}
  - {type: write_webdataset, path: "${output}"}
