"""in_polars.py READER SOURCE FOLDER [shuffled]: writes Parquet, on as many threads as we use."""

import os
import sys

os.environ["POLARS_MAX_THREADS"] = "2"
import polars as pl

reader, source, folder, *shuffled = sys.argv[1:]
os.makedirs(folder)
rows = {"csv": pl.scan_csv, "jsonl": pl.scan_ndjson}[reader](source)
if shuffled:
    rows = rows.collect().sample(fraction=1, shuffle=True, seed=0).lazy()
rows.sink_parquet(f"{folder}/part-0.parquet", compression="snappy")
