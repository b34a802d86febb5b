"""A routine gives the bits of its steps run one at a time, whatever it draws ahead."""

import numpy as np
import pytest
import torch
from torch import nn

from runner.core.noise import Noise
from runner.engine.cpu.graph import Draw
from runner.engine.graphs import Engine
from runner.engine.routine import Routine

pytestmark = pytest.mark.slow

SCALE = 1.0


class Mixer(nn.Module):
    """Two graphs that fold noise into one state, so that the order of all of it shows."""

    def __init__(self, draws):
        super().__init__()
        self.register_buffer("state", torch.zeros(1))
        self.register_buffer("place", torch.zeros(1, dtype=torch.int64))
        self.noise, self.draws = Noise(5), draws

    def mix(self, draw):
        values = draw(self.noise)
        self.state.copy_((3 * self.state.gather(0, self.place) + values[0] - values[-1]).sin())

    def first(self):
        self.mix(self.draws[0])

    def second(self):
        self.mix(self.draws[1])
        self.state.mul_(SCALE)


def built(draws, *python_steps):
    mixer, engine = Mixer(draws), Engine(torch.device("cpu"))
    graphs = [engine.graph("first", mixer.first), engine.graph("second", mixer.second)]
    engine.compile(mixer)
    routine = Routine(engine, [*graphs, *python_steps])
    routine.run(np.array([0, 1]))  # which proves them
    return mixer, graphs, routine


def by_the_generator(noise):
    return torch.randperm(9, generator=noise._generator).float()


@pytest.mark.parametrize(
    ("draws", "is_ahead"),
    [
        ((lambda n: n.uniform(3), lambda n: n.uniform(40)), True),
        ((lambda n: n.normal(1), lambda n: n.normal(7)), True),
        ((lambda n: n.normal(16), lambda n: n.normal(256)), True),
        ((lambda n: n.normal(16), lambda n: n.normal(100)), False),
        ((lambda n: n.normal(3), lambda n: n.normal(32)), False),
        ((lambda n: n.normal(32), lambda n: n.uniform(32)), False),
        ((lambda n: n.uniform(3), by_the_generator), False),
    ],
)
def test_any_order_gives_what_single_runs_give(draws, is_ahead):
    (ours, _, routine), (theirs, graphs, _) = built(draws), built(draws)
    assert any(isinstance(call, Draw) for call in routine._player._calls) != is_ahead
    rng = np.random.default_rng(0)
    for length in (1, 1, 2, 50, 0, 3, 301):
        routine.run(order := rng.integers(2, size=length))
        for number in order:
            graphs[number].run()
        assert ours.state == theirs.state
        assert routine.done == length
    assert ours.noise.normal(3).equal(theirs.noise.normal(3))


UNIFORM = (lambda noise: noise.uniform(2),) * 2


def test_a_failure_says_how_far_it_came():
    mixer, _, routine = built(UNIFORM, lambda: 1 / 0, lambda: mixer.place.fill_(1))
    with pytest.raises(ZeroDivisionError):
        routine.run(np.array([0, 1, 1, 2, 0]))
    assert routine.done == 3
    with pytest.raises(IndexError):
        routine.run(np.array([0, 3, 1, 0]))
    assert routine.done == 2


@pytest.mark.parametrize("between", [False, True])
def test_a_changed_global_is_noticed(between, monkeypatch):
    def change():
        monkeypatch.setitem(globals(), "SCALE", 0.5)

    _, _, routine = built(UNIFORM, *[change] * between)
    if not between:
        change()
    with pytest.raises(Exception, match="SCALE changed"):
        routine.run(np.array([0, 2, 1] if between else [0, 1]))
