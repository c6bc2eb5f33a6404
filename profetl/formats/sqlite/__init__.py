"""SQLite files: reading their pages directly, and inserting many rows."""
