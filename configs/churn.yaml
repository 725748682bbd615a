# Customers at monthly dates, with their last 90 days and whether they order in the next 30.
params:
  input: null      # The folder of customers.csv and orders.csv.
  output: null     # Gets foldN/train, foldN/eval and foldN/test.
  first: null      # The first monthly date, such as 2026-04-01.
  last: null       # The last one.
  test_from: null  # The date from which rows are for test.
  fold: 0          # Which fifth of the customers is for eval, from 0 to 4.
steps:
  - type: read_csv
    name: orders
    path: ${input}/orders.csv
    schema: {customer_id: string, ts: timestamp, amount: float64}
  - type: read_csv
    name: customers
    path: ${input}/customers.csv
    schema: {customer_id: string, joined: date, age: int64, region: string}
  - type: sql
    key: customer_id
    query: |
      select customer_id, as_of, age, region, as_of::date - joined as days_with_us
      from customers,
        generate_series(date ${first}, date ${last}, interval 1 month) dates(as_of)
      where joined < as_of
  - type: history
    from: orders
    key: customer_id
    time: {as_of: ts}
    columns:
      orders_30d: {value: "count(*)", within: 30d}
      orders_90d: {value: "count(*)", within: 90d}
      spent_90d: {value: "sum(amount)", within: 90d}
  - {type: filter, name: active, where: orders_90d > 0}
  # If the orders end within 30 days of the last date, this stops the run.
  - type: join
    input: [active, orders]
    key: customer_id
    how: left
    time: {as_of: ts}
    match: after
    within: 30d
    keep: first
    matched: retained
  - {type: select, drop: [ts, amount]}
  # Labels that are decided during the test period are left out of train.
  - {type: split, name: by_time, time: as_of, at: {test: "${test_from}"}, embargo: 30d}
  - {type: split, name: folds, only: train, key: customer_id, folds: 5, fold: "${fold}"}
  - {type: impute, columns: age, method: median, indicator: true}
  - {type: scale, columns: [age, days_with_us, spent_90d]}
  - {type: target_encode, columns: region, target: retained}
  - {type: write_parquet, path: "${output}/fold${fold}"}
