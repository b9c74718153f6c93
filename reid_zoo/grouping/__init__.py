"""`link` and `cluster`: from videos or crops that nobody has labelled to people."""
