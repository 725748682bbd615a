# One day of impressions to one partition of a rolling training set.
params:
  input: null            # Holds impressions/dt=DAY/, clicks/dt=DAY/ and profiles.csv.
  output: null           # Gets train/dt=DAY and vocabulary/DAY.json.
  day: null              # Such as 2026-03-01. The next day's clicks must be there.
  continued: false       # Set true after the first day: a missing yesterday is then an error.
  min_click_rate: 0.001  # Fail if a smaller share of the views is clicked.
  max_drift: 0.3         # Fail if labels or prices differ more from yesterday's, from 0 to 1.
steps:
  # The day and the week before it. The filter skips all other folders unread.
  - type: read_csv
    path: ${input}/impressions
    require_partitions: {dt: "${day-7..day}"}
    schema: {view_id: string, user_id: string, item_id: string, ts: timestamp, price: float32}
  - {type: filter, name: views, where: "dt BETWEEN ${day-7} AND ${day}"}
  - type: read_csv
    path: ${input}/clicks
    require_partitions: {dt: "${day-7..day}"}
    schema: {view_id: string, ts: timestamp}
  - {type: filter, where: "dt BETWEEN ${day-7} AND ${day}"}
  - {type: select, name: clicks_so_far, columns: [view_id, ts]}
  # Read by its own path, so that the run fails until this folder is there.
  - type: read_csv
    path: ${input}/clicks/dt=${day+1}
    schema: {view_id: string, ts: timestamp}
  - {type: select, name: clicks_tomorrow, columns: [view_id, ts]}
  - {type: concat, name: clicks, input: [clicks_so_far, clicks_tomorrow]}
  - type: read_csv
    name: profiles
    path: ${input}/profiles.csv
    schema: {user_id: string, valid_from: timestamp, country: string}

  # Was it clicked within 30 minutes? With `keep: first`, more clicks make no more rows.
  - type: join
    name: labelled
    input: [views, clicks]
    key: view_id
    how: left
    time: ts
    match: after
    within: 30m
    keep: first
    matched: label
  - type: history
    key: user_id
    time: ts
    columns:
      views_7d: {value: "count(*)", within: 7d}
      # A label is known only 30 minutes after its view, so those are left out.
      clicks_7d: {value: "sum(label::int)", within: 7d}
  - {type: filter, name: today, where: "dt = ${day}"}
  # The profile as it stood at that moment.
  - type: join
    name: with_profile
    input: [today, profiles]
    key: user_id
    how: left
    time: {ts: valid_from}
    match: before
    inclusive: true
  - {type: select, name: features, drop: valid_from}

  # Nothing is published unless this holds.
  - type: check
    unique: view_id
    like: ${output}/train/dt=${day-1}
    like_required: ${continued}
    columns:
      label: {min_mean: "${min_click_rate}", max_drift: "${max_drift}"}
      price: {min: 0, max_drift: "${max_drift}"}
  # Yesterday's ids stay, and new values follow them.
  - type: vocabulary
    fit_on: check
    columns: [user_id, item_id, country]
    extend: ${output}/vocabulary/${day-1}.json
    extend_required: ${continued}
    path: ${output}/vocabulary/${day}.json
  # Overwriting replaces only this day's partition.
  - type: write_tfrecord
    path: ${output}/train
    partition_by: dt
    if_exists: overwrite
    serve_from: features
