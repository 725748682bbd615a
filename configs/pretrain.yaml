# Two sources of text to Megatron's token files.
# Documents are filtered, deduplicated, decontaminated, tokenized and mixed.
# Needs the extra `text`.
params:
  web: null          # JSONL with a key `text`, compressed or not.
  other: null        # A second source of the same shape.
  evals: null        # JSONL of test items, which no document may hold.
  output: null       # Gets train, and dropped with a reason for each row.
  tokenizer: openai-community/gpt2  # A Hugging Face model, or a folder.
  rules: [gopher, gopher_repetition]  # Any of gopher, gopher_repetition, c4 and fineweb.
  web_weight: 0.7    # The share of tokens from `web`.
  other_weight: 0.3  # The share of tokens from `other`.
  max_repeats: 0     # How often a document may come again.
  shard_size: 1GB    # The size of a file.
  short_items: error  # With skip, test items of under 8 words are not looked for.
  max_bad_rows: 0    # How many bad rows to set aside before failing.
  seed: 0            # Decides which documents are drawn, and their order.
seed: ${seed}
steps:
  - {type: read_jsonl, name: evals, path: "${evals}"}
  - {type: read_jsonl, name: read_web, path: "${web}", max_bad_rows: "${max_bad_rows}"}
  - {type: derive, name: web, columns: {source: "'web'"}}
  - {type: select, name: web_text, columns: [source, text]}
  - {type: read_jsonl, name: read_other, path: "${other}", max_bad_rows: "${max_bad_rows}"}
  - {type: derive, name: other, columns: {source: "'other'"}}
  - {type: select, name: other_text, columns: [source, text]}
  # Together, so that a page that is in both is kept once.
  - {type: concat, input: [other_text, web_text]}

  # Each of these four keeps what it drops, as Parquet.
  - type: text_quality
    rules: ${rules}
    dropped: ${output}/dropped/quality
  - {type: deduplicate, key: text, dropped: "${output}/dropped/duplicates"}
  - {type: deduplicate_near, dropped: "${output}/dropped/near_duplicates"}
  - type: decontaminate
    against: evals
    short_items: ${short_items}
    dropped: ${output}/dropped/contaminated
  # `plain`: a page that spells out the end token does not end there.
  - type: tokenize
    tokenizer: ${tokenizer}
    text: text
    append_eos: true
    special_tokens_in_text: plain
    outputs: [input_ids]
  - {type: select, name: tokens, columns: [source, input_ids]}

  # Apart again, so that each source can be given its share.
  - {type: split, name: source, where: {web: source = 'web', other: otherwise}}
  # With no repeats, the scarcer source decides how much there is.
  - type: mix
    input: [source.web, source.other]
    weights: {source.web: "${web_weight}", source.other: "${other_weight}"}
    measure: len(input_ids)
    max_repeats: ${max_repeats}
  - {type: assign_shards, bytes_per_shard: "${shard_size}"}
  - {type: write_megatron, path: "${output}/train"}
