"""The Python API: lazy values whose methods are the steps."""
