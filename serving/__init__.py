"""Applying the steps that a dataset keeps to requests."""
