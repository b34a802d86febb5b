"""One file per command, and the terminal's output."""

__all__: list[str] = []
