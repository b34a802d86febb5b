"""Reading fixed sets of transitions from files, and checking them against an env."""
