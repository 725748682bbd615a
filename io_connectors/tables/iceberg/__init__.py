"""Iceberg tables: pyiceberg for the metadata, and our own path for the data files."""
