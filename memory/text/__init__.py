"""Reading a question or a memory, without a model."""
