"""The server's view of the machines that run commands: who is there, and asking one of them."""
