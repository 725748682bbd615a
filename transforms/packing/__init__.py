"""Making the rows that a model is trained on: sources by their shares, tokens by length."""
