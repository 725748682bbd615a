# One file of a GLUE sentence-pair task to padded BERT features. The defaults fit MRPC.
# Run it once for each given split, with --set shuffle=true for the train set.
params:
  input: null
  output: null
  tokenizer: google-bert/bert-base-uncased
  max_length: 128
  text: "#1 String"
  text_pair: "#2 String"
  label: Quality
  shuffle: false
  shards: 1
steps:
  - type: read_csv
    path: ${input}
    delimiter: "\t"
    quoting: false
  - type: row_number
  - type: tokenize
    tokenizer: ${tokenizer}
    text: ${text}
    text_pair: ${text_pair}
    max_length: ${max_length}
  - type: select
    columns: [row, {label: "${label}"}, input_ids, input_mask, segment_ids]
  - type: assign_shards
    num_shards: ${shards}
    shuffle: ${shuffle}
  - type: write_tfrecord
    path: ${output}
