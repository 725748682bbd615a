"""What a job computes: its steps, bound to their columns."""
