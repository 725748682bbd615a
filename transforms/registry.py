"""The transforms by their `type` in a config."""

_HERE = "recordmill.transforms"

STEPS = {
    "assign_shards": f"{_HERE}.assign_shards:AssignShards",
    "auto_shard": f"{_HERE}.auto_shard:AutoShard",
    "shard_hint": f"{_HERE}.auto_shard:ShardHint",
    "split": f"{_HERE}.split:Split",
    "select": f"{_HERE}.columns:Select",
    "cast": f"{_HERE}.columns:Cast",
    "fill_null": f"{_HERE}.columns:FillNull",
    "derive": f"{_HERE}.derive:Derive",
    "filter": f"{_HERE}.filters:Filter",
    "sample": f"{_HERE}.filters:Sample",
    "limit": f"{_HERE}.limit:Limit",
    "row_number": f"{_HERE}.row_number:RowNumber",
    "concat": f"{_HERE}.combine:Concat",
    "zip": f"{_HERE}.combine:Zip",
    "deduplicate": f"{_HERE}.deduplicate:Deduplicate",
    "hash": f"{_HERE}.hash:Hash",
    "vocabulary": f"{_HERE}.fitted.vocabulary:Vocabulary",
    "scale": f"{_HERE}.fitted.scale:Scale",
    "bucketize": f"{_HERE}.fitted.bucketize:Bucketize",
    "tokenize": f"{_HERE}.tokenize:Tokenize",
    "image": f"{_HERE}.image:Image",
    "check": f"{_HERE}.check:Check",
    "python": f"{_HERE}.python:Python",
}

# These have no config type of their own.
PYTHON_ONLY = [
    f"{_HERE}.read:Read",
    f"{_HERE}.write:Write",
    *(f"{_HERE}.bridges:{name}" for name in ("FromBatches", "FromRows", "ToBatches", "ToRows")),
]
