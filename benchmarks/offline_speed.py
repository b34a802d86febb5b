"""Milliseconds per update of CQL and IQL, beside d3rlpy's, on one thread. Sampling is included."""

import argparse

import gymnasium as gym
from measure import scratch
from offline import add_peer_option, overrides_of, result_of, run_ours, run_peer, write_job

import runner
from runner.deploy.recording import record
from runner.launch.saved import SavedRun

# The env, the policy, the sizes, and enough steps for a second or two of d3rlpy's time.
WORKLOADS = [
    ("Pendulum-v1", "iql", "preset", 500),
    ("Pendulum-v1", "cql", "preset", 300),
    ("CartPole-v1", "cql", "preset", 1000),
    ("Pendulum-v1", "iql", "defaults", 200),
    ("Pendulum-v1", "cql", "defaults", 40),
    ("CartPole-v1", "cql", "defaults", 300),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_option(parser)
    python = parser.parse_args().peer_python
    print("| Policy | Actions | Sizes | Ours | d3rlpy | Ours / d3rlpy |\n|---|---|---|---|---|---|")
    with scratch() as folder:
        for env in dict.fromkeys(env for env, *_ in WORKLOADS):
            words = f"env={env} policy=random tracker=[] trainer.total_steps=1"
            chance = runner.run([*words.split(), f"hydra.run.dir={folder / env}"])
            record(SavedRun.find(chance.path), 5000, 0)[0].save(folder / f"{env}.hdf5")
        for env, policy, sizes, steps in WORKLOADS:
            overrides = overrides_of(env, policy, folder / f"{env}.hdf5", seed=0)
            overrides += [f"trainer.total_steps={steps}", f"trainer.step_per_log={steps}"]
            overrides += ["~preset"] * (sizes == "defaults")
            jobs = [write_job(folder, name, overrides) for name in ("ours", "d3rlpy")]
            run_ours(jobs[0], overrides)
            run_peer(jobs[1:], python)
            ours, theirs = (result_of(job)["update_ms"] for job in jobs)
            actions = type(gym.make(env).action_space).__name__
            figures = f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.2f}"
            print(f"| `{policy}` | {actions} | {sizes} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
