"""`ailab setup`: makes a machine with systemd into a server. It runs as root, on the standard library alone.

Whatever is in the state folder is written by the worker's own user, who could have put a link there.
"""
