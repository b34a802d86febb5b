"""Runs acting and updates fast. Nothing here is public."""
