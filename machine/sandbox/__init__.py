"""Runs a frozen plan, confined by the kernel: Landlock, seccomp and resource limits."""
