"""Settings that on-policy and off-policy entries write in the same way."""

from typing import Any

from runner.convert.entry import ZooSettings
from runner.convert.experiment import Experiment
from runner.core.errors import UsageError
from runner.core.settings import NonNegative, check_value


def take_schedule(entry: ZooSettings, name: str, default: float | None) -> Any:
    """Return a rate that is a number, or lin_X for one that falls from X to 0."""
    value = entry.raw(name, default)
    if not (isinstance(value, str) and "_" in value):
        return entry.take(name, NonNegative | None if default is None else NonNegative, default)
    try:
        start = check_value(NonNegative, value.removeprefix("lin_").replace("_", " "), name)
    except UsageError:
        raise entry.refusal(name, "it should be a number, or a schedule such as lin_3e-4") from None
    return f"lin_{start:.12g}"


def convert_normalize(entry: ZooSettings, experiment: Experiment) -> bool:
    """Set `normalize_obs`, and return whether the entry normalises rewards."""
    if isinstance(entry.raw("normalize"), bool | int | None):
        observations = rewards = entry.take("normalize", bool | None, False) or False
    else:
        given = entry.section("normalize")
        observations, rewards = (
            given.take(name, bool, True) for name in ("norm_obs", "norm_reward")
        )
        given.only("clip_obs", 10, "Observations are clipped at 10 deviations.")
    experiment.set("policy", normalize_obs=observations)
    return bool(rewards)


def convert_sde(
    entry: ZooSettings, kwargs: ZooSettings, steps: int | None, experiment: Experiment
) -> bool:
    """Set state-dependent exploration, and return whether it is on.

    A collect takes `steps` of each env, or with None whole episodes.
    """
    period = entry.take("sde_sample_freq", int, -1)
    if not entry.take("use_sde", bool, False):
        entry.ignore("use_sde_at_warmup")
        kwargs.ignore("use_expln", "full_std", "clip_mean")
        return False
    experiment.set("policy", exploration="sde")
    periods = [each for each in (period, steps) if each and each > 0]
    remark = "RL Zoo draws after sde_sample_freq steps, and before each collect"
    experiment.derive("policy.sde_period", min(periods, default=None), remark)
    entry.only("use_sde_at_warmup", False, "The warm-up takes uniform actions.")
    kwargs.only("use_expln", False, "The noise's deviation is a plain exponential here.")
    kwargs.only("full_std", True, "Each feature and action has a deviation of its own.")
    kwargs.only("clip_mean", 2, "It cannot be set.")
    return True
