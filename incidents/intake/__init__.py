"""What monitors, routers, people and agents tell AI-LAB."""
