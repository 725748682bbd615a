# Conversations to packed examples for TRL's trainer.
# The model's own chat template is applied, and only the assistant's turns are trained on.
# Needs the extra `text`.
params:
  input: null        # JSONL or a JSON array, in OpenAI's, ShareGPT's or Alpaca's shape.
  output: null       # The folder to write.
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct  # A Hugging Face model, or a folder.
  length: 2048       # The most tokens in a pack.
  too_long: drop     # For a longer conversation: drop, truncate, split or error.
  shard_size: 256MB  # The size of a file.
  max_bad_rows: 0    # How many bad rows to set aside before failing.
  seed: 0            # Another seed gives another shuffle.
seed: ${seed}
steps:
  - {type: read_jsonl, path: "${input}"}
  # Adds `input_ids`, and `labels` that are -100 outside the assistant's turns.
  - {type: tokenize_chat, tokenizer: "${tokenizer}", max_bad_rows: "${max_bad_rows}"}
  # `best_fit` cuts no conversation. `seq_lengths` tells the trainer where each one ends.
  - type: pack
    method: best_fit
    length: ${length}
    columns: [input_ids, labels]
    too_long: ${too_long}
    add: [seq_lengths]
  - {type: assign_shards, bytes_per_shard: "${shard_size}", shuffle: true}
  - {type: write_parquet, path: "${output}"}
