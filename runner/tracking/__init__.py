"""Feeds trackers from a run's folder, in a process of their own."""

from runner.tracking.mlflow_tracker import MLflow
from runner.tracking.tensorboard_tracker import TensorBoard
from runner.tracking.wandb_tracker import WandB

__all__ = ["MLflow", "TensorBoard", "WandB"]
