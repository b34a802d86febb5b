"""Prints the numbers of sb3-contrib's CrossQ that tests/policies/test_crossq.py holds ours against.

Run it in the peers' venv. Weights, batch and noise are waves, which the test makes in the same way.
"""

import gymnasium as gym
import torch
from sb3_contrib import CrossQ
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

ROWS, STEPS = 8, 6


def wave(shape, phase):
    count = torch.Size(shape).numel()
    return torch.sin(phase + 1.3 * torch.arange(count) ** 1.5).reshape(shape)


def main() -> None:
    # Batch norm makes some gradients 0, and Adam's usual eps would make a step of their rounding.
    adam = {"betas": (0.5, 0.999), "eps": 1e-3}
    settings = {"net_arch": {"pi": [5, 4], "qf": [6, 4]}, "optimizer_kwargs": adam}
    model = CrossQ("MlpPolicy", gym.make("Pendulum-v1"), policy_kwargs=settings, device="cpu")
    model.set_logger(Logger(None, []))
    actor, critics = model.actor, model.critic.q_networks
    with torch.no_grad():
        for phase, network in enumerate([actor.latent_pi, *critics]):
            for n, parameter in enumerate(network.parameters()):
                parameter.copy_(wave(parameter.shape, 10 * phase + n))
        for name, phase in (("weight", 30), ("bias", 31)):
            parts = getattr(actor.mu, name), getattr(actor.log_std, name)
            for part, values in zip(parts, wave((2, *parts[0].shape[1:]), phase), strict=True):
                part.copy_(0.2 * values)  # where tanh is flat, their log π has a floor

    ended = (torch.arange(ROWS) % 4 == 0).float()[:, None]
    obs, action, next_obs, reward = (wave((ROWS, n), 40 + p) for p, n in enumerate((3, 1, 3, 1)))
    batch = ReplayBufferSamples(obs, action, next_obs, ended, reward)
    model.replay_buffer.sample = lambda *_, **__: batch
    torch.distributions.Normal.rsample = lambda pi: pi.loc + pi.scale * wave(pi.loc.shape, 50)

    for _ in range(STEPS):
        model.train(1, ROWS)
        logged = model.logger.name_to_value
        print({name: round(float(logged.pop(name)), 6) for name in list(logged) if "loss" in name})
    model.policy.set_training_mode(False)
    with torch.no_grad():
        print("alpha", model.log_ent_coef.exp().item())
        print("actions", actor(obs[:3], deterministic=True).ravel().tolist())
        print("q", torch.cat(model.critic(obs[:2], action[:2]), 1).T.ravel().tolist())


if __name__ == "__main__":
    main()
