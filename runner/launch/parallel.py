"""A config's share for one rank under torchrun. The user's counts are totals over the ranks."""

from typing import Any

from runner.core import ranks
from runner.core.errors import UsageError
from runner.core.streams import Stream, spawn_seed
from runner.envs.pools.base import Pool, StaggeredPool
from runner.nets.optimizers import Optimizer
from runner.policies import Policy, Random

_MUST_DIVIDE = ("total_steps", "step_per_collect", "warmup_steps", "batch_size")


def rank_seed(seed: int) -> int:
    """Return the root of this rank's envs, exploration and sampling."""
    return spawn_seed(seed, Stream.RANKS, ranks.rank()) if ranks.rank() else seed


def trainer_share(settings: dict[str, Any], kind: str) -> dict[str, Any]:
    """Return the trainer's settings that differ on one rank. The ranks must stay in step."""
    count = ranks.size()
    if count == 1:
        return {}
    if settings.get("episode_per_collect"):
        raise UsageError(
            "Under torchrun, every rank must take equally many steps. "
            "Use trainer.step_per_collect in place of trainer.episode_per_collect."
        )
    for key in ("batch_size",) if kind == "offline" else _MUST_DIVIDE:
        if (settings.get(key) or 0) % count:
            raise UsageError(
                f"trainer.{key}={settings[key]} must be a multiple of the {count} ranks."
            )
    batch_size = settings["batch_size"]
    return {
        "batch_size": batch_size and batch_size // count,
        # A kill may leave the ranks one checkpoint apart.
        "keep_checkpoints": max(2, settings["keep_checkpoints"]),
    }


def check_keeps_step(envs: Pool) -> None:
    """Refuse a staggered pool under torchrun, where all ranks must step equally often."""
    if ranks.size() > 1 and isinstance(envs, StaggeredPool):
        raise UsageError("Under torchrun, use collector=sync or collector=subprocess.")


def check_shares_gradients(policy: Policy) -> None:
    """Refuse, under torchrun, a policy that has no gradients to average."""
    optimizes = any(isinstance(module, Optimizer) for module in policy.modules())
    if ranks.size() > 1 and not optimizes and not isinstance(policy, Random):
        raise UsageError(
            f"{type(policy).__name__} has no gradients to average. Run it without torchrun."
        )
