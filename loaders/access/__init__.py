"""Reading any rows of a dataset by their numbers."""
