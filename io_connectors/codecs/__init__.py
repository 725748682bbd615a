"""Spellings of values and lines that several formats share."""
