"""Writing shards, and publishing a job."""
