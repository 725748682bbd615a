"""Ready-made configs, which `recordmill run` finds by name."""
