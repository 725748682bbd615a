"""The only way that rows change workers: spill files, scattered and read back by bucket."""
