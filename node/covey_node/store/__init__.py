"""The SQLite file: its connection, group commit and migrations."""
