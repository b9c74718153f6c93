"""The store that keeps a gallery in PostgreSQL with pgvector, for many machines."""
