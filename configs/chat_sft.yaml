# Conversations to packed examples for TRL's trainer, with a loss on the assistant's turns only.
# `input` is JSONL or a JSON array, in OpenAI's, ShareGPT's or Alpaca's shape.
params:
  input: null
  output: null
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
  length: 2048
  too_long: drop
  shard_size: 256MB
  max_bad_rows: 0
  seed: 0
seed: ${seed}
steps:
  - {type: read_jsonl, path: "${input}"}
  - {type: tokenize_chat, tokenizer: "${tokenizer}", max_bad_rows: "${max_bad_rows}"}
  - type: pack
    method: best_fit
    length: ${length}
    columns: [input_ids, labels]
    too_long: ${too_long}
    add: [seq_lengths]
  - {type: assign_shards, bytes_per_shard: "${shard_size}", shuffle: true}
  - {type: write_parquet, path: "${output}"}
