"""From a file and an env to an experiment, and the list of what it lacks."""

from dataclasses import dataclass
from pathlib import Path

from runner.convert.defaults import ALGORITHMS
from runner.convert.entry import Shortfalls, ZooSettings
from runner.convert.environments import convert_env
from runner.convert.experiment import Experiment
from runner.convert.networks import convert_networks, convert_optimizer
from runner.convert.off_policy import convert_off_policy
from runner.convert.on_policy import convert_on_policy
from runner.convert.shared import take_schedule
from runner.convert.zoo_file import entry_name, read_entries
from runner.core.errors import UsageError, suggest
from runner.core.settings import Count, Fraction

# RL Zoo's --eval-freq and --eval-episodes.
_STEPS_PER_TEST, _EPISODES_PER_TEST = 25_000, 5


@dataclass
class Conversion:
    """An entry as an experiment."""

    origin: str
    experiment: Experiment
    shortfalls: Shortfalls

    def report(self) -> list[str]:
        """Return the lines that say what differs from the entry. They hold the file's own text."""
        lines = list(self.shortfalls.warnings)
        lists = {
            "Not carried over:": self.shortfalls.left_out,
            "Inexact:": self.shortfalls.approximated,
        }
        for heading, items in lists.items():
            lines += [heading, *(f"  - {item}" for item in items)] if items else []
        return lines


def convert(file: Path, algorithm: str, env_id: str) -> Conversion:
    """Return the experiment that trains as RL Zoo would with this file, algorithm and env."""
    if algorithm not in ALGORITHMS:
        raise UsageError(
            f"--policy {algorithm} cannot be converted. {suggest(algorithm, ALGORITHMS)}"
        )
    entries = read_entries(file)
    try:
        name, warning = entry_name(list(entries), env_id)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    warnings = [warning] if warning else []
    if file.stem in ALGORITHMS and file.stem != algorithm:
        warnings.append(f"The file is named for {file.stem}, and was read as one for {algorithm}.")
    if not isinstance(entries[name], dict):
        raise UsageError(f"{file}: {name} has no settings indented below it.")
    entry = ZooSettings(entries[name], Shortfalls(warnings=warnings))
    try:
        experiment = _experiment(entry, algorithm, env_id)
    except UsageError as error:
        raise UsageError(f"{file}, entry {name}: {error}") from None
    return Conversion(f"the entry {name} of {file.name}", experiment, entry.shortfalls)


def _experiment(entry: ZooSettings, name: str, env_id: str) -> Experiment:
    if name == "ppo" and str(entry.raw("policy", "MlpPolicy")).endswith("LstmPolicy"):
        name = "ppo_lstm"
    algorithm, experiment = ALGORITHMS[name], Experiment()
    convert_env(entry, env_id, experiment)
    experiment.choices |= {"policy": algorithm.policy}
    if "n_timesteps" not in entry:
        raise UsageError("it lacks n_timesteps, which has no default.")
    experiment.set("collector", num_envs=entry.take("n_envs", Count, 1))
    experiment.set(
        "trainer",
        total_steps=entry.take("n_timesteps", Count, None),
        step_per_epoch=_STEPS_PER_TEST,
        episode_per_test=_EPISODES_PER_TEST,
    )
    experiment.set(
        "policy",
        lr=take_schedule(entry, "learning_rate", algorithm.defaults["learning_rate"]),
        gamma=entry.take("gamma", Fraction, 0.99),
    )
    kwargs = entry.section("policy_kwargs")
    if algorithm.is_on_policy:
        convert_on_policy(entry, kwargs, algorithm, experiment, is_recurrent=name == "ppo_lstm")
    else:
        convert_off_policy(entry, kwargs, algorithm, experiment)
    convert_networks(entry, kwargs, algorithm, experiment)
    convert_optimizer(entry, kwargs, algorithm, experiment)
    entry.only("callback", None, "Its class is for Stable-Baselines3. See `callbacks`.")
    entry.only("vec_env_wrapper", None, "Wrappers go around single envs here.")
    entry.finish()
    experiment.choices["preset"] = None
    return experiment
