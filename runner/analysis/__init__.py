"""What is done with finished runs."""

__all__: list[str] = []
