"""Trains d3rlpy's IQL or CQL with the settings of one of our configs. It runs in its own venv.

Each argument is a JSON file with a resolved config. The result goes beside it, as NAME.result.
"""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import gymnasium as gym
import h5py
import torch
from d3rlpy import algos, preprocessing
from offline_score import mean_return

UNTIMED_STEPS = 5


def read(path: str, discrete: bool) -> d3rlpy.dataset.MDPDataset:
    with h5py.File(path) as file:
        terminated, truncated = file["terminated"][:], file["truncated"][:]
        return d3rlpy.dataset.MDPDataset(
            *(file[name][:] for name in ("obs", "action", "reward")),
            terminals=terminated,
            timeouts=truncated & ~terminated,
            action_space=d3rlpy.ActionSpace.DISCRETE if discrete else d3rlpy.ActionSpace.CONTINUOUS,
        )


def translate(config: dict, actions: gym.Space) -> d3rlpy.base.LearnableConfig:
    ours = config["policy"]
    if ours["n_step"] != 1 or ours.get("target_gap") is not None:
        sys.exit("policy.n_step and policy.target_gap are not translated for d3rlpy")
    network = d3rlpy.models.VectorEncoderFactory(ours["hidden_sizes"], ours["activation"])
    critic_lr = ours["critic_lr"] or ours["lr"]
    common = {
        "batch_size": config["trainer"]["batch_size"],
        "gamma": ours["gamma"],
        "n_critics": ours["num_critics"],
        "observation_scaler": preprocessing.StandardObservationScaler(),
    }
    if isinstance(actions, gym.spaces.Discrete):
        return algos.DiscreteCQLConfig(
            learning_rate=critic_lr,
            encoder_factory=network,
            target_update_interval=round(1 / ours["tau"]),  # it has only hard updates
            alpha=ours["conservative_weight"] / 2,  # its Huber loss is half the square
            **common,
        )
    common |= {
        "actor_learning_rate": ours["lr"],
        "critic_learning_rate": critic_lr,
        "actor_encoder_factory": network,
        "critic_encoder_factory": network,
        "tau": ours["tau"],
        "action_scaler": preprocessing.MinMaxActionScaler(actions.low, actions.high),
    }
    if ours["_target_"].endswith("IQL"):
        return algos.IQLConfig(
            value_encoder_factory=network,
            expectile=ours["expectile"],
            weight_temp=ours["inverse_temperature"],
            max_weight=ours["max_weight"],
            **common,
        )
    learned = ours["alpha"] == "auto"
    return algos.CQLConfig(
        temp_learning_rate=ours["lr"] if learned else 0,
        initial_temperature=ours["initial_alpha" if learned else "alpha"],
        alpha_learning_rate=0,  # a fixed weight, as with our target_gap=null
        conservative_weight=ours["conservative_weight"],
        n_action_samples=ours["num_samples"],
        **common,
    )


def train(config: dict) -> dict[str, float]:
    env_id, steps = config["env"]["id"], config["trainer"]["total_steps"]
    actions, clock = gym.make(env_id).action_space, []
    d3rlpy.seed(config["seed"])
    learner = translate(config, actions).create(device="cpu:0")
    learner.fit(
        read(config["dataset"], isinstance(actions, gym.spaces.Discrete)),
        n_steps=steps,
        n_steps_per_epoch=steps,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),  # the default writes a folder of logs
        show_progress=False,
        callback=lambda *_: clock.append(time.perf_counter()),
    )
    timed = clock[UNTIMED_STEPS:]
    return {
        "return": mean_return(env_id, learner.predict),
        "update_ms": 1000 * (timed[-1] - timed[0]) / (len(timed) - 1),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    for job in map(Path, sys.argv[1:]):
        result = train(json.loads(job.read_text()))
        job.with_suffix(".result").write_text(json.dumps(result))
