"""A command is a module with `main(words) -> int`, imported only when it is asked for."""
