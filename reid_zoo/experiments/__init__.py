"""Both papers' experiments, as resumable jobs and the tables made from their results."""
