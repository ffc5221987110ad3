"""Imports the predecessor's state files. Nothing imported runs, probes, notifies or changes the mode."""
