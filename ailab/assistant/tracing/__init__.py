"""Each turn's trace: storing it, exporting it, and making some from a script."""
