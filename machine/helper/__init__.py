"""The helper, which runs repairs and the reads that need root, with its definitions and its client.

It is the only privileged code, so it uses the standard library alone. Whoever owns the server, its database
and the worker can do no more through it than this machine's definitions declare, and no more often.
"""
