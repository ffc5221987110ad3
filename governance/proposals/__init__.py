"""What the actions, the runs and the pages share about a proposal."""
