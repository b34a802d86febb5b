"""Collecting in games: who plays each seat, and how turns become each agent's own rows."""
