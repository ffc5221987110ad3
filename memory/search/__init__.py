"""Finds the memories that fit a question."""
