"""The database and the state folder: transactions, locks, safe writes, and what to say when they fail."""
