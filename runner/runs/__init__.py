"""The run folder and its files."""

from runner.runs.result import Result

__all__ = ["Result"]
