"""Keeping results for later runs."""
