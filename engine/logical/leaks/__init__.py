"""The rules against leaks: one analysis of a plan's facts, which knows no step by name."""
