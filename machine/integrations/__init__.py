"""What AI-LAB knows about particular programs."""
