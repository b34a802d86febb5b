"""RND and GAIL against NumPy, from the same weights."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.nets.diagnostics import gathered
from runner.rewards import GAIL, RND, Transitions

SPACES = spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (2,))


def steps(rng, count=6, shift=0):
    obs, action, next_obs = (rng.normal(shift, size=(count, n)).astype("f4") for n in (3, 2, 3))
    return Transitions(*map(torch.from_numpy, (obs, action, next_obs)), torch.zeros(count) > 0)


def by_hand(network, *inputs):
    first, first_bias, last, last_bias = (p.detach().double().numpy() for p in network.parameters())
    return np.maximum(np.concatenate(inputs, 1) @ first.T + first_bias, 0) @ last.T + last_bias


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_rnd_pays_the_error_over_its_running_mean(seed):
    torch.manual_seed(seed)
    rnd, rng = RND(*SPACES, hidden_sizes=[5], output_size=4, lr=0.01), np.random.default_rng(seed)
    target, losses = [p.clone() for p in rnd.target.parameters()], []

    def errors(batch):
        difference = by_hand(rnd.predictor, batch.next_obs) - by_hand(rnd.target, batch.next_obs)
        return (difference**2).sum(1) / 4

    for batch in (steps(rng), steps(rng)):
        losses.append(errors(batch).mean())
        assert rnd.update(batch, None)["prediction"].item() == pytest.approx(losses[-1], rel=1e-4)
    batch = steps(rng)
    np.testing.assert_allclose(rnd(batch).detach(), errors(batch) / np.mean(losses), rtol=1e-4)
    assert all(map(torch.equal, target, rnd.target.parameters()))


def test_rnd_pays_less_for_what_it_has_seen():
    torch.manual_seed(0)
    rnd, rng = RND(*SPACES, hidden_sizes=[32], output_size=8, lr=0.01), np.random.default_rng(0)
    for _ in range(100):
        rnd.update(steps(rng, 64, shift=3), None)
    assert 10 * rnd(steps(rng, 64, shift=3)).mean() < rnd(steps(rng, 64, shift=-3)).mean()


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from(["positive", "negative", "both"]))
def test_gail_has_the_paper_s_loss_and_reward(seed, sign):
    torch.manual_seed(seed)
    gail, rng = GAIL(*SPACES, hidden_sizes=[5], sign=sign), np.random.default_rng(seed)
    own, expert = steps(rng), steps(rng, shift=1)

    def chances():
        logits = (by_hand(gail.discriminator, b.obs, b.action)[:, 0] for b in (own, expert))
        return [1 / (1 + np.exp(-each)) for each in logits]

    def loss(of_own, of_expert):
        return -np.log(of_expert).mean() - np.log(1 - of_own).mean()

    d, of_expert = chances()
    paid = {"positive": -np.log(1 - d), "negative": np.log(d), "both": np.log(d / (1 - d))}
    np.testing.assert_allclose(gail(own).detach(), paid[sign], atol=1e-5)
    with gathered() as noted:
        losses = gail.update(own._replace(expert=expert), None)
    assert losses["discriminator"].item() == pytest.approx(loss(d, of_expert), rel=1e-5)
    assert noted["accuracy"].mean().item() == pytest.approx(np.mean([d <= 0.5, of_expert > 0.5]))
    assert loss(*chances()) < loss(d, of_expert)
