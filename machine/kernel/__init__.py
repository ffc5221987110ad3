"""The calls that confine a process. The sandbox, the helper and the policy all build on them."""
