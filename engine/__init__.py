"""How rows move: chunks, tasks, spills and the exchange. Private."""
