"""Finds an incident's cause: code gathers evidence, rules and memory read it, and a model may try after them.

Triage proposes the runbook's commands, and they become the diagnosis's first steps.
"""
