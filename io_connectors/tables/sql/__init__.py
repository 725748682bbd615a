"""PostgreSQL and SQLite, through ADBC."""
