"""This machine as a node: it plans and runs, for a worker or for the server that it has joined."""
