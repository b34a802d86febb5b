"""Stops a run whose numbers are no longer finite, or whose ranks disagree."""

import math
from collections.abc import Mapping

from torch import nn

from runner.core import ranks
from runner.core.errors import TrainingError


def check_metrics(metrics: Mapping[str, float], step: int) -> None:
    """Raise if a metric is not finite."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise _diverged(f"{name} is {value}", step)


def check_weights(policy: nn.Module, step: int) -> None:
    """Raise if a weight is not finite, or differs between the ranks."""
    for name, weights in policy.named_parameters():
        if not weights.isfinite().all():
            raise _diverged(f"{name} is not finite", step)
    if ranks.size() > 1:
        sums = [p.detach().double().sum().item() for p in policy.parameters()]
        if any(theirs != sums for theirs in ranks.gather(sums)):
            raise TrainingError(
                "The ranks' weights have drifted apart. Under torchrun, a policy must take "
                "all its gradients through its optimizers."
            )


def _diverged(symptom: str, step: int) -> TrainingError:
    return TrainingError(
        f"Training diverged: {symptom} at step {step:,}. The last checkpoint is intact. "
        "Try a lower policy.lr, or policy.max_grad_norm=1."
    )
