# Run this from the folder that holds my_connectors.py.
params:
  output: null
steps:
  - type: my_connectors:Numbers
    count: 2500
  - type: filter
    where: n % 2 = 0
  - type: my_connectors:Total
    path: ${output}
    column: n
