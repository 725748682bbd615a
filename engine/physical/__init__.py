"""How a job computes: operators, and where rows move."""
