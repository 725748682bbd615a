"""One order of rows for any number of ranks, which can be entered at any step."""
