"""The `recordmill` command."""
