"""How a Gallery keeps its file: tables, transactions, and the jobs that work on them."""
