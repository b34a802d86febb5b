"""The entries of A2C, PPO, recurrent PPO and TRPO."""

import numpy as np

from runner.config.families import family_of_any
from runner.convert.defaults import ZooAlgorithm
from runner.convert.entry import ZooSettings
from runner.convert.environments import action_radii
from runner.convert.experiment import Experiment
from runner.convert.networks import convert_memory
from runner.convert.shared import convert_normalize, convert_sde, take_schedule
from runner.core.errors import describe_error
from runner.core.settings import Count, Fraction, NonNegative, Number, Positive

_KL_MARGIN = 1.5  # their PPO ends its passes above this multiple of target_kl


def convert_on_policy(
    entry: ZooSettings,
    kwargs: ZooSettings,
    algorithm: ZooAlgorithm,
    experiment: Experiment,
    *,
    is_recurrent: bool,
) -> None:
    """Set the rollout, the advantages, the exploration and the algorithm's own keys."""
    defaults, envs = algorithm.defaults, experiment.settings["collector.num_envs"]
    steps = entry.take("n_steps", Count, defaults["n_steps"])
    experiment.derive("trainer.step_per_collect", steps * envs, f"n_steps {steps} x n_envs {envs}")
    if normalizes_rewards := convert_normalize(entry, experiment):
        entry.approximate("normalize", "The critic's targets are scaled, in place of the rewards.")
    family = family_of_any(str(experiment.choices["env"]))
    experiment.set(
        "policy",
        normalize_value=normalizes_rewards,
        gae_lambda=entry.take("gae_lambda", Fraction, defaults["gae_lambda"]),
        normalize_advantage=entry.take(
            "normalize_advantage", bool, defaults["normalize_advantage"]
        ),
        recompute_advantage=False,
        action_bound="clip",
        deterministic_test=family not in ("atari", "minigrid"),  # as RL Zoo tests them
    )
    convert_sde(entry, kwargs, steps, experiment)
    _log_std(kwargs, experiment)
    if algorithm.policy == "trpo":
        _trpo(entry, algorithm, experiment)
        return
    experiment.set(
        "policy",
        value_coef=entry.take("vf_coef", NonNegative, 0.5),
        entropy_coef=entry.take("ent_coef", NonNegative, 0),
        max_grad_norm=entry.take("max_grad_norm", NonNegative, 0.5),
    )
    if algorithm.policy == "a2c":
        experiment.set("trainer", repeat_per_collect=1, batch_size=None)
        return
    _ppo(entry, algorithm, experiment)
    if is_recurrent:
        convert_memory(kwargs, min(steps, experiment.settings["trainer.batch_size"]), experiment)


def _log_std(kwargs: ZooSettings, experiment: Experiment) -> None:
    """Their deviation is in the env's units, and ours is for actions scaled to [-1, 1]."""
    log_std = kwargs.take("log_std_init", Number, 0)
    if kwargs.take("squash_output", bool, False):  # which scales theirs too
        experiment.set("policy", action_bound="tanh", log_std_init=log_std)
        return
    experiment.set("policy", log_std_init=log_std)
    try:
        radii = action_radii(experiment)
    except Exception as error:  # the env's own, of any kind
        cause = describe_error(error).partition("\n")[0][:200]
        kwargs.shortfalls.warnings.append(f"The env cannot be made here. {cause}")
        kwargs.approximate("log_std_init", "It assumes that any continuous actions are in [-1, 1].")
        return
    if len(radii := radii[radii > 0]) and not np.allclose(radii, 1):
        shift = float(np.log(radii).mean())
        remark = f"log_std_init {log_std:g}, for actions that reach {np.exp(shift):.4g} either way"
        experiment.derive("policy.log_std_init", round(log_std - shift, 6), remark)
        if not np.allclose(radii, radii[0]):
            how = "The actions' ranges differ, and each one's deviation is in proportion here."
            kwargs.approximate("log_std_init", how)


def _ppo(entry: ZooSettings, algorithm: ZooAlgorithm, experiment: Experiment) -> None:
    rows = entry.take("batch_size", Count, algorithm.defaults["batch_size"])
    experiment.set(
        "trainer",
        repeat_per_collect=entry.take("n_epochs", Count, 10),
        batch_size=min(rows, experiment.settings["trainer.step_per_collect"]),
    )
    experiment.set(
        "policy",
        clip=take_schedule(entry, "clip_range", 0.2),
        value_clip=take_schedule(entry, "clip_range_vf", None),
        target_kl=None,
    )
    if experiment.settings["policy.value_clip"] is not None:
        how = "The loss is the greater of the clipped and the plain error, not the clipped one."
        entry.approximate("clip_range_vf", how)
    if (kl := entry.take("target_kl", Positive | None, None)) is not None:
        remark = f"RL Zoo stops at {_KL_MARGIN} x target_kl {kl:g}"
        experiment.derive("policy.target_kl", round(_KL_MARGIN * kl, 12), remark)


def _trpo(entry: ZooSettings, algorithm: ZooAlgorithm, experiment: Experiment) -> None:
    experiment.set("trainer", repeat_per_collect=1, batch_size=None)
    experiment.set(
        "policy",
        max_grad_norm=None,
        max_kl=entry.take("target_kl", Positive, 0.01),
        cg_iterations=entry.take("cg_max_steps", Count, 15),
        damping=entry.take("cg_damping", NonNegative, 0.1),
        backtrack_ratio=entry.take("line_search_shrinking_factor", Positive, 0.8),
        max_backtracks=entry.take("line_search_max_iter", Count, 10),
        critic_steps=entry.take("n_critic_updates", Count, 10),
    )
    entry.only("sub_sampling_factor", 1, "The actor's step takes the whole rollout.")
    rows = entry.take("batch_size", Count, algorithm.defaults["batch_size"])
    if rows < experiment.settings["trainer.step_per_collect"]:
        entry.leave_out(
            "batch_size", "Each of the critic's passes is one step on the whole rollout."
        )
