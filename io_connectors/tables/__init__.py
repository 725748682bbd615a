"""Sources and sinks for MaxCompute, Iceberg and Delta tables."""
