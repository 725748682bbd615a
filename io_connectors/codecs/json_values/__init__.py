"""JSON values to and from Arrow columns, for every format that holds them."""
