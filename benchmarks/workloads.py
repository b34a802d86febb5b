"""The speed workloads, as every contender runs them."""

from dataclasses import dataclass

ROLLOUT, PASSES, WARMUP_STEPS, BUFFER = 2048, 10, 1000, 1_000_000


@dataclass(frozen=True)
class Workload:
    algorithm: str
    env: str
    must: float  # times Stable-Baselines3's speed
    aim: float
    steps: int  # of our compiled run; its second half is timed
    num_envs: int = 1
    width: int = 64

    @property
    def batch(self) -> int:
        return 256 if self.algorithm == "sac" else 64

    def overrides(self, steps: int) -> list[str]:
        """Ours, set to do what the peers do by default."""
        common = [
            *(f"env={self.env}", f"policy={self.algorithm}", "~preset", "device=cpu"),
            *(f"collector.num_envs={self.num_envs}", f"trainer.batch_size={self.batch}"),
            *(f"policy.hidden_sizes=[{self.width},{self.width}]", f"trainer.total_steps={steps}"),
            "trainer.episode_per_test=0",
        ]
        if self.algorithm == "ppo":
            rollout = [
                f"trainer.step_per_collect={ROLLOUT}",
                f"trainer.repeat_per_collect={PASSES}",
            ]
            return [*common, *rollout, "policy.normalize_obs=false", "policy.normalize_value=false"]
        common += [
            f"trainer.warmup_steps={WARMUP_STEPS}",
            f"buffer.size={BUFFER}",
            "policy.n_step=1",
        ]
        return [*common, "policy.double=false"] if self.algorithm == "dqn" else common


WORKLOADS = {
    "ppo-cartpole": Workload("ppo", "CartPole-v1", 8, 14, 400 * ROLLOUT, num_envs=8),
    "ppo-hopper": Workload("ppo", "Hopper-v5", 4, 6, 60 * ROLLOUT),
    "dqn-cartpole": Workload("dqn", "CartPole-v1", 7, 15, 250_000),
    "sac-64": Workload("sac", "Pendulum-v1", 6, 10, 40_000),
    "sac-256": Workload("sac", "Pendulum-v1", 2, 3, 5000, width=256),
}


@dataclass(frozen=True)
class Recurrent:
    """PPO with an LSTM each for the actor and the critic, on 8 envs of CartPole."""

    memory_size: int
    length: int  # steps of each env in a rollout, and so the longest sequence
    batch: int
    rollouts: int  # of our run; its second half is timed

    def overrides(self) -> list[str]:
        steps = 8 * self.length
        return [
            *("env=CartPole-v1", "policy=ppo", "~preset", "device=cpu", "collector.num_envs=8"),
            *("policy.memory=lstm", f"policy.memory_size={self.memory_size}"),
            *(f"policy.sequence_length={self.length}", "policy.memory_inputs=[]"),
            *("policy.normalize_obs=false", "policy.normalize_value=false"),
            *(f"trainer.step_per_collect={steps}", f"trainer.batch_size={self.batch}"),
            *(f"trainer.total_steps={self.rollouts * steps}", "trainer.episode_per_test=0"),
            *(f"trainer.repeat_per_collect={PASSES}", "engine.mode=compiled"),
        ]


RECURRENT = {
    "lstm-64": Recurrent(64, 32, 256, 200),  # the rollouts and batches of RL Zoo's CartPoleNoVel
    "lstm-256": Recurrent(256, 128, 128, 12),  # sb3-contrib's defaults
}
