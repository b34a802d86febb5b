"""Runs acting and updates fast. Nothing here is public."""

__all__: list[str] = []
