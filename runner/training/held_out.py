"""The part of a dataset that is never trained on, and a policy's losses on it."""

import copy
from collections import defaultdict
from statistics import fmean

import numpy as np

from runner.core.noise import GlobalStreams, Noise
from runner.core.spaces import Array
from runner.nets.optimizers import Optimizer
from runner.policies.base import Policy
from runner.replay.samplers import Sampler
from runner.replay.windows import WindowSampler
from runner.training.replay_learner import ReplayLearner
from runner.training.sampling import ReplayTensors

# Not the run's seed, so that the losses of two runs on one dataset can be compared.
_SEED = 0
_MOST_BATCHES = 16


def choose_held_out(ends: Array, share: float) -> Array:
    """Return a flag for each row that is held out. `ends` marks the last row of each episode.

    They are whole episodes, if those come within a factor of two of the share. If not, they are the
    last rows.
    """
    wanted = int(share * len(ends))
    lengths = np.diff(np.flatnonzero(np.append(ends[:-1], True)), prepend=-1)
    order = np.random.default_rng(_SEED).permutation(np.flatnonzero(lengths <= 2 * wanted))
    totals = lengths[order].cumsum()
    if not len(order) or 2 * totals[-1] < wanted:
        return np.arange(len(ends)) >= len(ends) - wanted
    misses = np.where(2 * totals < wanted, np.inf, np.abs(totals - wanted))
    chosen = np.zeros(len(lengths), bool)
    chosen[order[: misses.argmin() + 1]] = True
    return chosen.repeat(lengths)


class HeldOut:
    """Measures the policy's losses on the `held` rows, always with the same batches and noise."""

    def __init__(self, learner: ReplayLearner, held: Array, batch_size: int) -> None:
        rows, self._trained_on = np.flatnonzero(held), ~held
        self._learner, size = learner, min(batch_size, len(rows))
        count, rng = min(len(rows) // size, _MOST_BATCHES), np.random.default_rng(_SEED)
        if isinstance(learner.sampler, WindowSampler):
            sampler = self._sampler(learner.policy, batch_size)
            self._batches = np.zeros((count, batch_size), np.int64)
            for batch in self._batches:
                sampler.draw(rng)
                batch[:] = sampler.sample.indices
        else:
            self._batches = rng.choice(rows, (count, size), replace=False)

    def _sampler(self, policy: Policy, size: int) -> Sampler:
        sampler = policy.make_sampler(self._learner.sampler.buffer, size)
        if isinstance(sampler, WindowSampler):  # whose lanes run on into the rows around them
            sampler.hold_out(self._trained_on)
        return sampler

    def losses(self) -> dict[str, float]:
        """Return the mean of each loss that the updates report.

        They run on a copy whose optimizers are paused, since a user's update may change anything.
        """
        learner, seen = self._learner, defaultdict(list)
        policy, weights = copy.deepcopy(learner.policy).eval(), learner.policy.state_dict()
        for optimizer in (each for each in policy.modules() if isinstance(each, Optimizer)):
            optimizer.is_paused = True
        with GlobalStreams.forked(_SEED):
            sampler = self._sampler(policy, self._batches.shape[1])
            tensors = ReplayTensors(learner, sampler)
            noise = Noise(_SEED, learner.engine.device)
            for indices in self._batches:
                sampler.sample.indices[:], sampler.sample.weight[:] = indices, 1
                sampler.read(policy.gamma, policy.n_step)
                tensors.upload()
                policy.load_state_dict(weights)  # the last batch moved the targets
                batch = tensors.batch(policy)
                for update, _ in policy.updates():
                    for name, loss in update(batch, noise).items():
                        if name != "td_error":
                            seen[f"held_out/{name}"].append(loss.item())
        return {name: fmean(values) for name, values in seen.items()}
