"""Batches, fields, keys and hashes: what steps compute with."""
