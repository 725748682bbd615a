"""Steps on each key's rows in order."""
