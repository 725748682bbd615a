"""What is left to do of a job that may have run before."""
