# One file of a GLUE sentence-pair task to padded BERT features.
# Run it once for each of the task's splits. The defaults fit MRPC.
# Needs the extra `text`.
params:
  input: null             # A TSV file with a header.
  output: null            # The folder to write.
  tokenizer: google-bert/bert-base-uncased  # A Hugging Face model, or a folder.
  max_length: 128         # Each pair is cut or padded to this many tokens.
  text: "#1 String"       # The column of the first sentence.
  text_pair: "#2 String"  # The column of the second.
  label: Quality          # The column of the label.
  shuffle: false          # Set true for the train set.
  shards: 1               # How many files to write.
steps:
  # No quoting, since GLUE has cells that start with a lone quote.
  - type: read_csv
    path: ${input}
    delimiter: "\t"
    quoting: false
  # So that predictions can be matched to their rows.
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
