"""Steps that relate rows to each other."""
