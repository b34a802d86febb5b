"""Prints RLtools' env steps per second on one of races.py. It runs in RLtools' own venv.

The env is its own Pendulum in C++, and its products are MKL's. It compiles each workload once, and
keeps the result in the temporary folder.
"""

import sys
from pathlib import Path

import rltools
from races import RACES, OffPolicyRace, OnPolicyRace
from stopwatch import print_speed

PENDULUM = {
    "path": str(Path(__file__).absolute().with_name("rltools_pendulum")),
    "observation_dim": 3,
    "action_dim": 1,
}
MOST_CALLS = 10_000_000  # after its limit a call does nothing, so this is out of reach


def compiled(name: str, race: OnPolicyRace | OffPolicyRace):
    """Return the module that RLtools builds for these sizes."""
    (width,) = set(race.hidden_sizes)
    settings = {"GAMMA": race.gamma, "OPTIMIZER_ALPHA": race.lr, "STEP_LIMIT": MOST_CALLS}
    settings |= {"interface_name": f"race_{name.replace('-', '_')}", "enable_evaluation": False}
    settings["force_blas"] = True  # fail, where it would fall back to slower products
    for network in ("ACTOR", "CRITIC"):
        settings[f"{network}_HIDDEN_DIM"] = width
        settings[f"{network}_NUM_LAYERS"] = len(race.hidden_sizes) + 1
        settings[f"{network}_ACTIVATION_FUNCTION"] = race.activation.upper()
    if isinstance(race, OnPolicyRace):
        return rltools.PPO(
            PENDULUM,
            N_ENVIRONMENTS=race.num_envs,
            ON_POLICY_RUNNER_STEPS_PER_ENV=race.rollout // race.num_envs,
            N_EPOCHS=race.passes,
            BATCH_SIZE=race.batch,
            EPSILON_CLIP=race.clip,
            ACTION_ENTROPY_COEFFICIENT=race.entropy_coef,
            **settings,
        )
    return rltools.SAC(
        PENDULUM,
        ACTOR_BATCH_SIZE=race.batch,
        CRITIC_BATCH_SIZE=race.batch,
        N_WARMUP_STEPS=race.warmup,
        REPLAY_BUFFER_CAP=race.buffer,
        **settings,
    )


def main(name: str) -> None:
    race = RACES[name]
    trainer = compiled(name, race).State(0)
    is_ppo = isinstance(race, OnPolicyRace)  # a call is then a rollout and its passes
    for _ in range(5 if is_ppo else race.warmup + 500):
        trainer.step()
    print_speed(trainer.step, race.rollout if is_ppo else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
