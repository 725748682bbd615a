"""Sources and sinks for MaxCompute, Iceberg, Delta, SQL databases and frames."""
