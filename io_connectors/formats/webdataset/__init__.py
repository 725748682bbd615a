"""WebDataset: tar files in which neighbouring members of one name are a sample."""
