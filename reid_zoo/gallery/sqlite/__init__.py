"""The store that keeps a gallery in one SQLite file."""
