"""Steps that learn from some rows and apply what they learnt to any."""
