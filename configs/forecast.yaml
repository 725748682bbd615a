# Sales to daily series, as windows of 28 days with the next 7.
params:
  input: null      # CSV with shop, day and amount.
  output: null     # Gets train, test and scales.json.
  test_from: null  # The first day that is forecast in test, such as 2026-11-01.
  length: 28       # How many days a row looks back.
  horizon: 7       # How many it forecasts.
steps:
  - type: read_csv
    path: ${input}
    schema: {shop: string, day: date, amount: float64}
  # A day with no rows had no sales.
  - {type: resample, key: shop, time: day, every: 1d, columns: {sales: sum(amount)}, fill: zero}
  - {type: split, time: day, at: {test: "${test_from}"}}
  - {type: scale, key: shop, columns: sales, fit_on: split.train, path: "${output}/scales.json"}
  # A row's own day is the first that is forecast, so these end the day before.
  - type: window
    key: shop
    order_by: day
    columns:
      last_week: lag(sales, 7)
      quarter: avg(sales) over (rows between 91 preceding and 1 preceding)
  # No window of train reaches into test, and those of test look back into train.
  - type: sequences
    key: shop
    order_by: day
    columns: sales
    length: ${length}
    horizon: ${horizon}
  - {type: write_parquet, path: "${output}"}
