"""Asks a service whether it is well."""
