"""Past fixes: remembering them, and finding those that suit an incident."""
