"""Feeds trackers from a run's folder, in a process of their own."""

from runner.tracking.mlflow_tracker import MLflow

__all__ = ["MLflow"]
