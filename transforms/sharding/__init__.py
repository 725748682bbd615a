"""Steps that divide rows into shards, parts and shares."""
