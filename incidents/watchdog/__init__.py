"""Probes what the checks name, and reports changes of state as events."""
