"""The functions and classes that a config names as `module:name`."""
