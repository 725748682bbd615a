"""Files of fixed-length binary records, and fixed-width text."""
