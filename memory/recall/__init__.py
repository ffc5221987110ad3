"""Whether a model is given any memory, and in what words."""
