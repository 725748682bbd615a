"""What runs on a worker, and the stages that tasks form."""
