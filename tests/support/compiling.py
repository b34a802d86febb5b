"""Compiles functions of tensors, and compares what they give with torch."""

import torch
from torch import nn

from runner.engine.dump import left_to_torch
from runner.engine.graphs import Engine
from runner.engine.trace import trace


def compiled(function, model=None, threads=1):
    engine = Engine(torch.device("cpu"))
    engine.team.size = threads
    graph = engine.graph("it", function)
    engine.compile(model or nn.Module())
    return lambda: graph.run()  # which the engine replaces once it is proven


def assert_matches_torch(cases, fill=torch.Tensor.normal_, left=(), **tolerance):
    """Each case is a name, a function that returns tensors, and its inputs. One graph has all.

    `left` names the operations that are left to torch. All others must have been lowered.
    """
    outs = {name: [torch.empty_like(t) for t in function(*args)] for name, function, args in cases}

    def run_all():
        for name, function, args in cases:
            for out, value in zip(outs[name], function(*args), strict=True):
                out.copy_(value.detach())

    calls = sorted(left_to_torch(trace(run_all)))
    assert calls == sorted(left), calls
    run = compiled(run_all)
    for _ in range(2):  # on other values than were traced, and with the arena already used
        for _, _, args in cases:
            for arg in args:
                if arg.is_floating_point():
                    fill(arg.detach())
        run()
        for name, function, args in cases:
            expected = {name: [value.detach() for value in function(*args)]}
            torch.testing.assert_close({name: outs[name]}, expected, equal_nan=True, **tolerance)


def strided(rng, *shape):
    """A tensor of this shape, whose dimensions lie in any order, with gaps and an offset."""
    order = rng.sample(range(len(shape)), len(shape))
    padded = torch.randn([shape[dim] + rng.choice([0, 0, 3]) for dim in order])
    tensor = padded.permute([order.index(dim) for dim in range(len(shape))])
    return tensor[tuple(slice(-size, None) for size in shape)]
