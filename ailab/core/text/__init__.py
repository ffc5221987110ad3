"""Text from people, agents and files: reading it, cleaning it, and masking its secrets."""
