"""The entries of DQN, QR-DQN, DDPG, TD3, SAC, TQC and CrossQ."""

import math
from typing import Literal

from runner.convert.defaults import ZooAlgorithm
from runner.convert.entry import ZooSettings
from runner.convert.experiment import Experiment
from runner.convert.shared import convert_normalize, convert_sde
from runner.core.errors import UsageError
from runner.core.settings import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Number,
    Positive,
    check_value,
)

_BUFFERS = dict.fromkeys(("ReplayBuffer", "DictReplayBuffer", "NStepReplayBuffer"), "uniform")
_STRATEGIES = {
    case: name for name in ("future", "final", "episode") for case in (name, name.upper())
}
# Their Ornstein-Uhlenbeck process moves by theta * dt and sigma * sqrt(dt) in a step.
_OU_THETA, _OU_DT = 0.15, 0.01


def convert_off_policy(
    entry: ZooSettings, kwargs: ZooSettings, algorithm: ZooAlgorithm, experiment: Experiment
) -> None:
    """Set the buffer, the ratio of updates, the exploration and the algorithm's own keys."""
    _buffer(entry, experiment)
    steps = _collects(entry, algorithm, experiment)
    experiment.set(
        "trainer",
        warmup_steps=entry.take("learning_starts", CountOrZero, 100),
        batch_size=entry.take("batch_size", Count, algorithm.defaults["batch_size"]),
    )
    experiment.set("policy", n_step=entry.take("n_steps", Count, 1))
    if convert_normalize(entry, experiment):
        entry.approximate("normalize", "Rewards are not normalised off-policy.")
    if algorithm.critic_key is None:
        _q_learning(entry, kwargs, algorithm, experiment)
        return
    critics = kwargs.take("n_critics", Count, algorithm.defaults["n_critics"])
    experiment.set("policy", num_critics=critics, max_grad_norm=None)
    if algorithm.policy != "crossq":
        experiment.set("policy", tau=entry.take("tau", Fraction, 0.005))
    if algorithm.policy in ("ddpg", "td3"):
        _deterministic_actor(entry, algorithm, experiment)
    else:
        _soft_actor(entry, kwargs, algorithm, steps, experiment)


def _buffer(entry: ZooSettings, experiment: Experiment) -> None:
    kinds = _BUFFERS | {"HerReplayBuffer": "hindsight"}
    experiment.choices["buffer"] = kind = entry.choose("replay_buffer_class", kinds, "uniform")
    experiment.set("buffer", size=entry.take("buffer_size", Count, 1_000_000))
    entry.only("optimize_memory_usage", False, "The buffer saves memory unasked.")
    given = entry.section("replay_buffer_kwargs")
    given.only("handle_timeout_termination", True, "A time limit is always bootstrapped.")
    if kind == "hindsight":
        strategy = given.choose("goal_selection_strategy", _STRATEGIES, "future")
        experiment.set("buffer", goals=given.take("n_sampled_goal", Count, 4), strategy=strategy)
        given.only("copy_info_dict", False, "Rewards are computed without the step's info.")


def _collects(entry: ZooSettings, algorithm: ZooAlgorithm, experiment: Experiment) -> int | None:
    """Set when to learn and how much. Return each env's steps in a collect, if they are fixed."""
    default, envs = algorithm.defaults["train_freq"], experiment.settings["collector.num_envs"]
    if isinstance(entry.raw("train_freq", default), list):
        count, unit = entry.take("train_freq", tuple[Count, Literal["step", "episode"]], None)
    else:
        count, unit = entry.take("train_freq", Count, default), "step"
    updates = entry.take("gradient_steps", int, 1)
    if unit == "episode":
        experiment.set("trainer", episode_per_collect=count, update_per_step=int(updates != 0))
        if updates > 0:
            how = "Updates follow steps, not episodes. Set trainer.update_per_step, which is 1."
            entry.leave_out("gradient_steps", how)
        return None
    steps = count * envs
    experiment.derive("trainer.step_per_collect", steps, f"train_freq {count} x n_envs {envs}")
    remark = f"gradient_steps {updates}" + f" for {steps} steps" * (updates >= 0 and steps > 1)
    experiment.derive("trainer.update_per_step", 1 if updates < 0 else updates / steps, remark)
    return int(count)


def _q_learning(
    entry: ZooSettings, kwargs: ZooSettings, algorithm: ZooAlgorithm, experiment: Experiment
) -> None:
    defaults = algorithm.defaults
    first = entry.take("exploration_initial_eps", Fraction, 1)
    last = entry.take("exploration_final_eps", Fraction, defaults["exploration_final_eps"])
    share = entry.take("exploration_fraction", NonNegative, defaults["exploration_fraction"])
    experiment.set(
        "policy",
        epsilon=f"lin_{first:.12g}_to_{last:.12g}_over_{100 * share:.12g}%" if share else last,
        max_grad_norm=entry.take("max_grad_norm", NonNegative | None, defaults["max_grad_norm"]),
        double=False,
        dueling=False,
        noisy=False,
        huber=True,
    )
    _target_updates(entry, experiment)
    if algorithm.policy == "qrdqn":
        experiment.set("policy", num_quantiles=kwargs.take("n_quantiles", Count, 200))


def _target_updates(entry: ZooSettings, experiment: Experiment) -> None:
    """Their target moves while they collect, so all its moves in one collect see the same weights.

    Those come to one move for each collect, however short the interval is.
    """
    settings, tau = experiment.settings, entry.take("tau", Fraction, 1)
    given, envs = (
        entry.take("target_update_interval", Count, 10_000),
        settings["collector.num_envs"],
    )
    interval = max(given // envs, 1) * envs
    period = max(interval, settings.get("trainer.step_per_collect", 0))
    remark = f"in gradient steps, for target_update_interval {given}"
    remark += ", which acts once in a collect" * (period > interval)
    updates = max(1, round(period * settings["trainer.update_per_step"]))
    experiment.derive("policy.target_update", updates, remark)
    experiment.set("policy", tau=round(1 - (1 - tau) ** (period / interval), 12))
    if "trainer.episode_per_collect" in settings:
        how = "The target also moves among a collect's updates, where RL Zoo's waits for their end."
        entry.approximate("target_update_interval", how)


def _deterministic_actor(
    entry: ZooSettings, algorithm: ZooAlgorithm, experiment: Experiment
) -> None:
    kind = entry.take("noise_type", str | None, None)
    if kind is not None and "noise_std" not in entry:
        raise entry.refusal("noise_type", "it needs noise_std")
    std = entry.take("noise_std", NonNegative, 0)
    if kind is None:
        experiment.set("policy", exploration="gaussian", exploration_std=0)
        entry.only("noise_std", 0, "It needs noise_type.")
    elif "normal" in kind:
        experiment.set("policy", exploration="gaussian", exploration_std=std)
    elif "ornstein-uhlenbeck" in kind:
        experiment.set("policy", exploration="ou", ou_theta=round(_OU_THETA * _OU_DT, 12))
        remark = f"noise_std {std:g} x the root of a time step of {_OU_DT}"
        experiment.derive("policy.exploration_std", round(std * math.sqrt(_OU_DT), 12), remark)
    else:
        raise entry.refusal("noise_type", "it should be normal or ornstein-uhlenbeck")
    if algorithm.policy == "td3":
        experiment.set(
            "policy",
            policy_delay=entry.take("policy_delay", Count, 2),
            target_noise=entry.take("target_policy_noise", NonNegative, 0.2),
            target_noise_clip=entry.take("target_noise_clip", NonNegative, 0.5),
        )


def _soft_actor(
    entry: ZooSettings,
    kwargs: ZooSettings,
    algorithm: ZooAlgorithm,
    steps: int | None,
    experiment: Experiment,
) -> None:
    _temperature(entry, experiment)
    for name in ("noise_type", "noise_std"):
        entry.only(name, None, "Only ddpg and td3 add noise to their actions here.")
    log_std = kwargs.take("log_std_init", Number, -3)  # only state-dependent noise has a use for it
    if convert_sde(entry, kwargs, steps, experiment):
        experiment.set("policy", log_std_init=log_std)
    if algorithm.policy == "crossq":
        _crossq(entry, kwargs, experiment)
        return
    entry.only("target_update_interval", 1, "The targets move after every update.")
    if algorithm.policy == "tqc":
        experiment.set(
            "policy",
            num_quantiles=kwargs.take("n_quantiles", Count, 25),
            dropped_quantiles=entry.take("top_quantiles_to_drop_per_net", CountOrZero, 2),
        )


def _crossq(entry: ZooSettings, kwargs: ZooSettings, experiment: Experiment) -> None:
    experiment.set(
        "policy",
        policy_delay=entry.take("policy_delay", Count, 3),
        renorm_delay=kwargs.take("renorm_warmup_steps", CountOrZero, 100_000),
        tau=1,
        batch_norm="after",
        weight_norm=False,
        num_atoms=None,
    )
    for name, value in (("", True), ("_momentum", 0.01), ("_eps", 0.001)):
        kwargs.only(f"batch_norm{name}", value, f"It is always {value}.")


def _temperature(entry: ZooSettings, experiment: Experiment) -> None:
    alpha = entry.raw("ent_coef", "auto")
    if isinstance(alpha, str) and alpha.partition("_")[0] == "auto":
        try:
            start = check_value(Positive, alpha.partition("_")[2] or 1, "ent_coef")
        except UsageError:
            raise entry.refusal("ent_coef", "it should be a number, auto or auto_0.1") from None
        experiment.set("policy", alpha="auto", initial_alpha=start)
    else:
        experiment.set("policy", alpha=entry.take("ent_coef", NonNegative, None))
    entropy = entry.take("target_entropy", Number | Literal["auto"], "auto")
    is_used = entropy != "auto" and experiment.settings["policy.alpha"] == "auto"
    experiment.set("policy", target_entropy=entropy if is_used else None)
