"""Gallery, indexing and the stores behind them."""
