"""SQL expressions, checked and evaluated by DuckDB."""
