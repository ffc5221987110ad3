"""Repairs: what a node offers, seeing one through, and what came of it.

A repair is a proposal whose command is `ailab repair NAME [KEY=VALUE ...]`, so it is decided, edited and
audited like any other.
"""
