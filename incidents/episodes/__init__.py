"""How events add up to incidents and outages."""
