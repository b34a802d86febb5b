"""Prints Rejax's env steps per second on one of races.py. It runs in Rejax's own venv.

Rejax compiles the env, the buffer and the loop into one XLA program. Compiling is not timed.
"""

import sys

import gymnax
import jax
import rejax
from races import RACES, OnPolicyRace, QRace, Race
from rejax.buffers import ReplayBuffer
from stopwatch import print_speed

ROLLOUTS_PER_CALL, STEPS_PER_CALL = 4, 1000


class OneEndFlag:
    """Joins gymnax's `terminated` and `truncated` into the `done` that Rejax expects."""

    def __init__(self, env_id: str) -> None:
        env, self.default_params = gymnax.make(env_id)
        self.reset, self._step = env.reset, env.step
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def step(self, *arguments):
        obs, state, reward, terminated, truncated, info = self._step(*arguments)
        return obs, state, reward, terminated | truncated, info


def draw_independently(buffer: ReplayBuffer, count: int, key: jax.Array):
    """Draw rows with replacement, as ours does. Rejax's own draw reads the whole buffer."""
    chosen = jax.random.randint(key, [count], minval=0, maxval=buffer.num_entries)
    return type(buffer.data)(*(field[chosen] for field in buffer.data))


def algorithm_for(race: Race):
    """Return Rejax's algorithm with these sizes."""
    settings = {"env": OneEndFlag(race.env), "gamma": race.gamma, "learning_rate": race.lr}
    settings["agent_kwargs"] = {"activation": race.activation}
    if isinstance(race, OnPolicyRace):
        settings["agent_kwargs"]["hidden_layer_sizes"] = race.hidden_sizes
        return rejax.PPO.create(
            num_envs=race.num_envs,
            num_steps=race.rollout // race.num_envs,
            num_minibatches=race.rollout // race.batch,
            num_epochs=race.passes,
            clip_eps=race.clip,
            ent_coef=race.entropy_coef,
            **settings,
        )
    settings |= {"batch_size": race.batch, "buffer_size": race.buffer, "fill_buffer": race.warmup}
    if not isinstance(race, QRace):
        return rejax.SAC.create(hidden_layer_sizes=race.hidden_sizes, polyak=0.995, **settings)
    assert race.hidden_sizes == (64, 64), "its DQN has no other"
    settings |= {"eps_start": race.epsilon, "eps_end": race.epsilon, "ddqn": False}
    return rejax.DQN.create(target_update_freq=race.target_update, polyak=0.0, **settings)


def main(name: str) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_default_prng_impl", "unsafe_rbg")  # a little faster than the default
    ReplayBuffer.sample = draw_independently
    race = RACES[name]
    algorithm, is_ppo = algorithm_for(race), isinstance(race, OnPolicyRace)
    iterations = ROLLOUTS_PER_CALL if is_ppo else STEPS_PER_CALL
    steps = iterations * race.rollout if is_ppo else iterations

    @jax.jit
    def iterate(state):
        return jax.lax.fori_loop(0, iterations, lambda _, s: algorithm.train_iteration(s), state)

    state = algorithm.init_state(jax.random.key(0))

    def train() -> None:
        nonlocal state
        state = jax.block_until_ready(iterate(state))

    # The first call compiles, and so may the second, once the state's types have settled.
    for _ in range(2 if is_ppo else 2 + race.warmup // steps):
        train()
    print_speed(train, steps)


if __name__ == "__main__":
    main(*sys.argv[1:])
