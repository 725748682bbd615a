"""in_duckdb.py QUERY FOLDER: writes the result as Parquet, on as many threads as we use."""

import os
import sys

import duckdb

query, folder = sys.argv[1:]
os.makedirs(folder)
connection = duckdb.connect(config={"threads": 2, "temp_directory": f"{folder}/scratch"})
connection.execute("SET enable_progress_bar = false")
connection.execute(f"COPY ({query}) TO '{folder}/part-0.parquet' (COMPRESSION snappy)")
