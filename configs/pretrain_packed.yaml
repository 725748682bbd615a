# As `pretrain`, but to shuffled rows of one length, for recordmill's own loader.
# `web` and `other` are JSONL with a key `text`, compressed or not. `evals` is JSONL of test items.
params:
  web: null
  other: null
  evals: null
  output: null
  tokenizer: openai-community/gpt2
  rules: [gopher, gopher_repetition]
  web_weight: 0.7
  other_weight: 0.3
  max_repeats: 0
  length: 2048
  shard_size: 1GB
  max_bad_rows: 0
  seed: 0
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

  - type: text_quality
    rules: ${rules}
    dropped: ${output}/dropped/quality
  - {type: deduplicate, key: text, dropped: "${output}/dropped/duplicates"}
  - {type: deduplicate_near, dropped: "${output}/dropped/near_duplicates"}
  - {type: decontaminate, against: evals, dropped: "${output}/dropped/contaminated"}
  - type: tokenize
    tokenizer: ${tokenizer}
    text: text
    append_eos: true
    special_tokens_in_text: plain
    outputs: [input_ids]
  - {type: select, name: tokens, columns: [source, input_ids]}

  - {type: split, name: from, where: {web: source = 'web', other: otherwise}}
  # With no repeats, the scarcer source decides how much there is.
  - type: mix
    input: [from.web, from.other]
    weights: {from.web: "${web_weight}", from.other: "${other_weight}"}
    measure: len(input_ids)
    max_repeats: ${max_repeats}
  - {type: pack, length: "${length}"}
  - {type: assign_shards, bytes_per_shard: "${shard_size}", shuffle: true}
  - {type: write_megatron, path: "${output}/train"}
