"""The CPU backend: writes a traced program as C++, builds it, and runs it."""
