"""Steps that run a model, and the one way in which they do."""
