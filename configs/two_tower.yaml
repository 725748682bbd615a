# Purchases and a catalogue to retrieval pairs, with negatives that could have been bought.
params:
  input: null      # The folder of purchases.csv and catalogue.csv.
  output: null     # Gets train, test and vocabulary.json.
  test_from: null  # The day from which purchases are held out, such as 2026-11-01.
  history: 20      # How many earlier purchases a row holds at most.
  negatives: 4     # How many items to draw for a row.
  shards: 4        # How many files the train set has.
steps:
  - type: read_csv
    name: catalogue
    path: ${input}/catalogue.csv
    schema: {item_id: string, category: string, on_sale_from: timestamp}
  - type: read_csv
    name: purchases
    path: ${input}/purchases.csv
    schema: {user_id: string, item_id: string, ts: timestamp}
  # A purchase of an unknown item fails the run.
  - {type: join, input: [purchases, catalogue], key: item_id, max_unmatched_rate: 0}
  - type: history
    key: user_id
    time: ts
    columns:
      history: {value: "list(item_id)", last: "${history}"}
  # Items of the same category that were on sale by then, and that this user never buys.
  - type: negatives
    column: item_id
    count: ${negatives}
    from: catalogue
    same: category
    time: {ts: on_sale_from}
    exclude_seen_by: user_id
    log_probability: true
  - {type: split, time: ts, at: {test: "${test_from}"}}
  # An item has one id wherever it stands. Id 0 is for padding, and 1 for unknown values.
  - type: vocabulary
    fit_on: split.train
    columns: category
    shared: {item: [item_id, history, negatives]}
    reserved: 1
    path: ${output}/vocabulary.json
  - {type: assign_shards, only: train, num_shards: "${shards}", shuffle: true}
  - {type: write_parquet, path: "${output}"}
