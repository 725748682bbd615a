"""Analyses and rewrites of the logical plan."""
