# Events to sequences for a next-item model, such as SASRec or HSTU.
# Each row is an event, with the items that came before it in its session.
params:
  input: null    # CSV with user_id, item_id and ts.
  output: null   # Gets train, eval, test and vocabulary.json.
  min_events: 5  # Users and items with fewer are dropped.
  gap: 30m       # A longer pause starts a session.
  length: 20     # How many earlier items a row holds at most.
  shards: 4      # How many files the train set has.
steps:
  - type: read_csv
    path: ${input}
    schema: {user_id: string, item_id: string, ts: timestamp}
  - {type: k_core, min_rows: {user_id: "${min_events}", item_id: "${min_events}"}}
  - {type: sessionize, key: user_id, time: ts, gap: "${gap}"}
  # Each user's last event is for test, and the one before for eval.
  - {type: split, key: user_id, order_by: ts, last: {eval: 1, test: 1}, rest: train}
  # Id 0 is for padding, and 1 for items that train lacks.
  - {type: vocabulary, columns: item_id, reserved: 1, fit_on: split.train, path: "${output}/vocabulary.json"}
  # A held-out event sees the earlier ones of every part. Leave `session` out to look further back.
  - type: sequences
    key: [user_id, session]
    order_by: ts
    columns: item_id
    length: ${length}
    min_length: 1
  - {type: assign_shards, only: train, num_shards: "${shards}", shuffle: true}
  - {type: write_parquet, path: "${output}", num_shards: {eval: 1, test: 1}}
