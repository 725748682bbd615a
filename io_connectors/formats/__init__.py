"""One folder for each file format. None imports another."""
