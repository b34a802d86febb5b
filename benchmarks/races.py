"""The workloads of rivals.py: the sizes that both sides train with, and the ratios to reach.

Networks, batches, buffers and numbers of updates are the same on both sides. What still differs:

- After a rollout, our PPO passes each observation through its networks again. The peers keep what
  acting gave them, and so run the critic at each step, which ours does not.
- Our PPO and DQN clip the gradient's norm, as Stable-Baselines3's do. RLtools and Rejax do not.
- Our DQN has the Huber loss where Rejax has the square, and Rejax's PPO clips the value too.
- RLtools' SAC works out the target once for each critic, where ours and Rejax's do so once.
- Ours runs its network even for a random action. On MinAtar that is a tenth of the steps.
- Ours keeps sums of its losses and diagnostics, and logs them.
"""

from dataclasses import dataclass, field, replace

Settings = dict[str, object]  # our config keys, with their values


@dataclass(frozen=True, kw_only=True)
class Race:
    """One workload, and the rival that ours runs it against."""

    env: str
    rival: str
    must: float | None = None  # times the rival's speed
    aim: float | None = None
    timed_steps: int  # of ours, for about five seconds
    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: str = "relu"
    batch: int
    lr: float
    gamma: float = 0.99
    ours: Settings = field(default_factory=dict)  # further settings, which win over the sizes

    def settings(self) -> Settings:
        """Return the settings that give ours these sizes."""
        return {
            "env": self.env,
            "policy.hidden_sizes": f"[{','.join(map(str, self.hidden_sizes))}]",
            "policy.activation": self.activation,
            "policy.lr": self.lr,
            "policy.gamma": self.gamma,
            "trainer.batch_size": self.batch,
        }

    def lengths(self, scale: float) -> tuple[int, int]:
        """Return the steps of our run that come before the timing, and those that are timed."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class OnPolicyRace(Race):
    """PPO."""

    num_envs: int = 8
    rollout: int = 2048  # of all envs together
    passes: int = 10
    clip: float = 0.2
    entropy_coef: float = 0.0

    def settings(self) -> Settings:
        return super().settings() | {
            "policy": "ppo",
            "policy.clip": self.clip,
            "policy.entropy_coef": self.entropy_coef,
            "collector.num_envs": self.num_envs,
            "trainer.step_per_collect": self.rollout,
            "trainer.repeat_per_collect": self.passes,
        }

    def lengths(self, scale: float) -> tuple[int, int]:
        rollouts = max(1, round(scale * self.timed_steps / self.rollout))
        return max(1, rollouts // 5) * self.rollout, rollouts * self.rollout


@dataclass(frozen=True, kw_only=True)
class OffPolicyRace(Race):
    """SAC, or the base of another algorithm that learns from a buffer. It has one env."""

    algorithm: str = "sac"
    warmup: int = 1000
    buffer: int = 10_000
    steps_per_update: int = 1
    also_three_steps: bool = False  # ours is timed with 3-step returns too

    def settings(self) -> Settings:
        return super().settings() | {
            "policy": self.algorithm,
            "policy.n_step": 1,
            "buffer.size": self.buffer,
            "trainer.warmup_steps": self.warmup,
            "trainer.update_per_step": 1 / self.steps_per_update,
        }

    def lengths(self, scale: float) -> tuple[int, int]:
        timed = max(100, round(scale * self.timed_steps))
        return self.warmup + timed // 5, timed


@dataclass(frozen=True, kw_only=True)
class QRace(OffPolicyRace):
    """DQN, without double Q, which Stable-Baselines3 lacks."""

    algorithm: str = "dqn"
    target_update: int  # in updates
    # It stays at the value where its schedule ends. The peers skip the network for a random
    # action, so the start of a schedule would give them less work than most of a real run has.
    epsilon: float

    def settings(self) -> Settings:
        return super().settings() | {
            "policy.double": False,
            "policy.target_update": self.target_update,
            "policy.epsilon": self.epsilon,
        }


_TENSOR: Settings = {"collector": "tensor", "~preset": None}
_TENSOR_PPO = _TENSOR | {"policy.normalize_obs": False, "policy.normalize_value": False}
_PPO_PENDULUM = OnPolicyRace(
    env="Pendulum-v1",
    rival="RLtools",
    must=1.0,
    aim=1.5,
    timed_steps=500_000,
    activation="tanh",
    batch=64,
    lr=1e-3,
    gamma=0.9,
    ours=_TENSOR_PPO,
)
_DQN_CARTPOLE = QRace(
    env="CartPole-v1",
    rival="Rejax",
    must=2.0,
    aim=3.0,
    timed_steps=150_000,
    batch=64,
    lr=1e-3,
    target_update=500,
    epsilon=0.05,
    also_three_steps=True,
    ours=_TENSOR,
)

RACES: dict[str, Race] = {
    "ppo-pendulum": _PPO_PENDULUM,
    # These two have the sizes of the benchmark that RLtools publishes.
    "ppo-theirs": OnPolicyRace(
        env="Pendulum-v1",
        rival="RLtools",
        timed_steps=2_000_000,
        num_envs=4,
        rollout=4096,
        passes=2,
        batch=256,
        lr=1e-3,
        gamma=0.9,
        ours=_TENSOR_PPO,
    ),
    "sac-theirs": OffPolicyRace(
        env="Pendulum-v1",
        rival="RLtools",
        timed_steps=25_000,
        batch=100,
        lr=1e-3,
        warmup=100,
        ours=_TENSOR,
    ),
    "ppo-cartpole": replace(
        _PPO_PENDULUM, env="CartPole-v1", rival="Rejax", must=2.0, aim=2.5, lr=3e-4, gamma=0.99
    ),
    "dqn-cartpole": _DQN_CARTPOLE,
    "sac-64": OffPolicyRace(
        env="Pendulum-v1",
        rival="Rejax",
        must=1.3,
        aim=1.8,
        timed_steps=10_000,
        batch=256,
        lr=1e-3,
        also_three_steps=True,
        ours=_TENSOR,
    ),
    # These three keep their presets, for the encoder and the shared trunk.
    "ppo-pong": OnPolicyRace(
        env="ALE/Pong-v5",
        rival="SB3",
        must=1.5,
        aim=2.5,
        timed_steps=2048,
        hidden_sizes=(512,),
        rollout=1024,
        passes=4,
        batch=256,
        lr=2.5e-4,
        clip=0.1,
        entropy_coef=0.01,
    ),
    "dqn-pong": QRace(
        env="ALE/Pong-v5",
        rival="SB3",
        must=2.0,
        aim=3.0,
        timed_steps=700,
        hidden_sizes=(512,),
        batch=32,
        lr=6.25e-5,
        warmup=200,
        steps_per_update=4,
        target_update=2000,
        epsilon=0.01,
    ),
    "dqn-minatar": QRace(
        env="MinAtar/Breakout-v0",
        rival="SB3",
        must=5,
        aim=10,
        timed_steps=7000,
        hidden_sizes=(128,),
        batch=32,
        lr=2.5e-4,
        buffer=100_000,
        target_update=1000,
        epsilon=0.1,
    ),
    "dqn-gymnasium": replace(
        _DQN_CARTPOLE,
        rival="the first release",
        must=1.6,
        aim=2.2,
        timed_steps=50_000,
        buffer=1_000_000,
        also_three_steps=False,
        ours={"~preset": None, "policy.n_step": 3, "policy.double": True},
    ),
    "sac-256-threads": OffPolicyRace(
        env="Pendulum-v1",
        rival="ours on one core",
        must=1.5,
        aim=1.8,
        timed_steps=1200,
        hidden_sizes=(256, 256),
        batch=256,
        lr=3e-4,
        ours={"~preset": None, "engine.threads": 2},
    ),
}
