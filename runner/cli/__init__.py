"""One file per command, and the terminal's output."""
