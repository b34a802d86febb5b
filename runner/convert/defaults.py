"""RL Zoo's algorithms, with the defaults of Stable-Baselines3 and sb3-contrib 2.9."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class ZooAlgorithm:
    """The defaults in which the algorithms of one family differ."""

    policy: str  # ours
    critic_key: str | None  # the critics' entry in a net_arch that is a dict
    net_arch: list[int]
    defaults: dict[str, Any]
    critic_net_arch: list[int] | None = None
    cnn_net_arch: list[int] | None = None
    # By the optimizer's class, for an entry that gives no optimizer_kwargs.
    optimizer_kwargs: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def is_on_policy(self) -> bool:
        return self.critic_key == "vf"


def _on_policy(policy: str, **defaults: Any) -> ZooAlgorithm:
    shared = {"gae_lambda": 0.95, "normalize_advantage": True}
    algorithm = ZooAlgorithm(policy, "vf", [64, 64], shared | defaults, cnn_net_arch=[])
    return replace(algorithm, optimizer_kwargs={"Adam": {"eps": 1e-5}})


def _q_learning(policy: str, **defaults: Any) -> ZooAlgorithm:
    shared = {"batch_size": 32, "train_freq": 4}
    return ZooAlgorithm(policy, None, [64, 64], shared | defaults, cnn_net_arch=[])


def _actor_critic(policy: str, net_arch: list[int], **defaults: Any) -> ZooAlgorithm:
    shared = {"batch_size": 256, "train_freq": 1, "n_critics": 2}
    return ZooAlgorithm(policy, "qf", net_arch, shared | defaults)


ALGORITHMS = {
    "a2c": _on_policy(
        "a2c", learning_rate=7e-4, n_steps=5, gae_lambda=1, normalize_advantage=False
    ),
    "ppo": _on_policy("ppo", learning_rate=3e-4, n_steps=2048, batch_size=64),
    "ppo_lstm": _on_policy("ppo", learning_rate=3e-4, n_steps=128, batch_size=128),
    "trpo": _on_policy("trpo", learning_rate=1e-3, n_steps=2048, batch_size=128),
    "dqn": _q_learning(
        "dqn",
        learning_rate=1e-4,
        exploration_fraction=0.1,
        exploration_final_eps=0.05,
        max_grad_norm=10,
    ),
    "qrdqn": _q_learning(
        "qrdqn",
        learning_rate=5e-5,
        exploration_fraction=0.005,
        exploration_final_eps=0.01,
        max_grad_norm=None,
    ),
    "ddpg": replace(
        _actor_critic("ddpg", [400, 300], learning_rate=1e-3, n_critics=1), cnn_net_arch=[256, 256]
    ),
    "td3": replace(_actor_critic("td3", [400, 300], learning_rate=1e-3), cnn_net_arch=[256, 256]),
    "sac": _actor_critic("sac", [256, 256], learning_rate=3e-4),
    "tqc": _actor_critic("tqc", [256, 256], learning_rate=3e-4),
    "crossq": replace(
        _actor_critic("crossq", [256, 256], learning_rate=1e-3),
        critic_net_arch=[1024, 1024],
        optimizer_kwargs={name: {"betas": [0.5, 0.999]} for name in ("Adam", "AdamW")},
    ),
}
