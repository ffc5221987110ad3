"""What an operator can set: from the environment, or else from `ailab.env` in the state folder."""
