"""From a config to a finished run. Use `recordmill.run` and `recordmill.pipeline`."""
