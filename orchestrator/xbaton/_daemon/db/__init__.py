"""The daemon's database: SQLite or PostgreSQL."""
