"""Delta tables: deltalake for the log, and our own path for the data files."""
