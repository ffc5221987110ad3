"""Looks at this machine, and connects to nothing."""
