"""Arrow IPC files and streams, Feather, and the folders that `datasets` saves."""
