# Documents to embedded pieces, less those that say the same.
# Needs the extra `models`.
params:
  input: null         # JSONL files of documents.
  output: null        # The folder to write.
  text: text          # The field that holds a document's text.
  model: Xenova/all-MiniLM-L6-v2  # A Hugging Face model with an ONNX file, or a folder.
  length: 256         # The most tokens in a piece. Keep it within what the model reads.
  overlap: 32         # How many tokens two neighbouring pieces share.
  similarity: 0.95    # Of pieces whose cosine is at least this, the first stays.
  shard_size: 256MB   # The size of a file.
steps:
  - {type: read_jsonl, path: "${input}"}
  - {type: chunk, text: "${text}", tokenizer: "${model}", length: "${length}", overlap: "${overlap}"}
  - {type: filter, where: '"end" > start'}
  # Equal pieces need no model.
  - {type: deduplicate, key: "${text}"}
  - {type: embed, model: "${model}", text: "${text}"}
  - {type: deduplicate_semantic, similarity: "${similarity}"}
  - {type: assign_shards, bytes_per_shard: "${shard_size}"}
  - {type: write_parquet, path: "${output}"}
