"""Made-up input for the ready-made jobs. Each maker gives the same bytes every time."""
