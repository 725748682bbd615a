# Chosen and rejected answers to examples for TRL's DPO trainer.
# The model's own chat template is applied, and the prompt is kept apart from both answers.
# Needs the extra `text`.
params:
  input: null        # JSONL or a JSON array, in TRL's or LLaMA-Factory's shape.
  output: null       # The folder to write.
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct  # A Hugging Face model, or a folder.
  length: 1024       # Pairs with more tokens in the prompt and an answer are dropped.
  shard_size: 256MB  # The size of a file.
  max_bad_rows: 0    # How many bad rows to set aside before failing.
  seed: 0            # Another seed gives another shuffle.
seed: ${seed}
steps:
  - {type: read_jsonl, path: "${input}"}
  - type: tokenize_preference
    tokenizer: ${tokenizer}
    max_length: ${length}
    max_bad_rows: ${max_bad_rows}
  - {type: select, columns: [prompt_ids, chosen_ids, rejected_ids]}
  - {type: assign_shards, bytes_per_shard: "${shard_size}", shuffle: true}
  - {type: write_parquet, path: "${output}"}
