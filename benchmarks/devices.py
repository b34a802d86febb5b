"""Times compiled training on the CPU and on a GPU, by the size that `device=auto` goes by."""

import os
import tempfile

import runner

RUNS = {
    "dqn, 128 wide, batch 64": "env=CartPole-v1 policy=dqn",
    "sac, 64 wide, batch 256": "env=Pendulum-v1 policy=sac policy.hidden_sizes=[64,64]",
    "sac, 128 wide, batch 256": "env=Pendulum-v1 policy=sac policy.hidden_sizes=[128,128]",
    "sac, 256 wide, batch 256": "env=Pendulum-v1 policy=sac",
    "ppo, 64 wide, batch 64": "env=CartPole-v1 policy=ppo trainer.total_steps=8192",
    "ppo, 512 wide, batch 64": "env=CartPole-v1 policy=ppo trainer.total_steps=4096 "
    "policy.hidden_sizes=[512,512]",
}
COMMON = (
    "~preset tracker=[] engine.mode=compiled trainer.episode_per_test=0 trainer.total_steps=4e3"
)


def main():
    print("| Run | CPU, steps/s | GPU, steps/s |\n|---|---|---|")
    for name, settings in RUNS.items():
        results = [runner.run(f"{COMMON} {settings} device={on}".split()) for on in ("cpu", "cuda")]
        speeds = " | ".join(f"{each.env_steps / each.train_seconds:,.0f}" for each in results)
        print(f"| {name} | {speeds} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
