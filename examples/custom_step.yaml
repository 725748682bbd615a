# Run this from the folder that holds my_steps.py.
params:
  output: null
steps:
  - type: read_csv
    path: trips.csv
  - type: my_steps:KeepLatest
    key: user_id
    time: started
  - type: write_parquet
    path: ${output}
