# A crawl in WARC files to clean documents and their tokens.
# It is FineWeb's recipe, for any language. Each document keeps its `id` and `url`.
# Needs the extra `crawl`.
params:
  input: null        # WARC files, compressed or not.
  output: null       # Gets train, and dropped with a reason for each row.
  tokenizer: openai-community/gpt2  # A Hugging Face model, or a folder.
  blocklist: ""      # A text file of hosts to drop, with their subdomains.
  method: resiliparse  # Or trafilatura, which is slower and more exact. Empty for WET files.
  languages: []      # Those to keep, such as [en, de]. By default all.
  min_language_score: 0.4  # How sure the language must be.
  rules: [gopher_repetition, gopher, c4, fineweb]  # The sets of quality rules.
  index: ""          # A folder that remembers earlier crawls, so that their pages are dropped.
  index_as: ""       # This run's name there, where it cannot be told whether it is a rerun.
  max_repeats: 1     # How often a line may stand in the result.
  model: ""          # An ONNX classifier of texts. It needs the extra `models`.
  label: ""          # The label that it scores, if it has several.
  min_score: 0.5     # The least score of that model.
  redact: [email, ip, phone, card, key]  # What to replace in the text.
  shard_size: 1GB    # The size of a file.
  max_bad_rows: 0    # How many damaged records to set aside before failing.
  max_bad_pages: 1000  # The same for pages that are too large or too deep, which every crawl has.
  seed: 0            # Decides the order of the documents.
seed: ${seed}
steps:
  - {type: read_text, name: hosts, path: "${blocklist}", when: "${blocklist}"}
  - {type: read_warc, path: "${input}", max_bad_rows: "${max_bad_rows}"}
  - {type: block_urls, against: hosts, when: "${blocklist}"}
  - {type: extract_html, method: "${method}", max_bad_rows: "${max_bad_pages}", when: "${method}"}
  - {type: select, columns: [id, url, date, text]}
  # Early, so that the dropped rows are redacted too.
  - {type: redact, kinds: "${redact}", when: "${redact}"}
  - type: language
    keep: ${languages}
    min_score: ${min_language_score}
    dropped: ${output}/dropped/language
  - type: text_quality
    rules: ${rules}
    language: language
    dropped: ${output}/dropped/quality
  - type: deduplicate_near
    index: ${index}
    index_as: ${index_as}
    dropped: ${output}/dropped/near_duplicates
  # Only now: what is left of a copy without its repeated lines would look new.
  - type: deduplicate_lines
    max_repeats: ${max_repeats}
    dropped: ${output}/dropped/repeated_lines
  - {type: classify, model: "${model}", label: "${label}", when: "${model}"}
  - {type: filter, where: "score >= ${min_score}", when: "${model}"}
  # `plain`: a page that spells out the end token does not end there.
  - type: tokenize
    tokenizer: ${tokenizer}
    text: text
    append_eos: true
    special_tokens_in_text: plain
    outputs: [input_ids]
  - {type: assign_shards, bytes_per_shard: "${shard_size}", shuffle: true}
  - {type: write_parquet, path: "${output}/train"}
