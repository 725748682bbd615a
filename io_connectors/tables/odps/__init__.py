"""MaxCompute (ODPS) tables, through the Tunnel service."""
