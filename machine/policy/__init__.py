"""Turns a command line into a frozen plan, or into a refusal that says what would work.

Plain Python: values in, values out. `lexer` and `parser` are pure; `planner` and `judge` read the
file system of the node that will run the plan.
"""
