"""Keeps the embedder loaded, and the index up to date with the rows."""
