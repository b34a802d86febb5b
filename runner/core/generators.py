"""The state of any random generator, as plain data. Env workers use this, so it needs no torch."""

import random
import sys
from typing import Any

import numpy as np

_KINDS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def is_generator(value: Any) -> bool:
    """Return whether it is a generator of Python's, NumPy's or torch's whose state can be read."""
    torch = sys.modules.get("torch")
    known = isinstance(value, _KINDS) or (torch is not None and isinstance(value, torch.Generator))
    return known and not isinstance(value, random.SystemRandom)


def state_of(generator: Any) -> Any:
    """Return a generator's state, as plain data and arrays."""
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if generator is random or isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return version, np.array(words), gauss
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        return getattr(generator, "bit_generator", generator).state  # type: ignore[union-attr]
    return generator.get_state().numpy()


def set_state(generator: Any, state: Any) -> None:
    """Put back what `state_of` returned."""
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif generator is random or isinstance(generator, random.Random):
        version, words, gauss = state
        generator.setstate((version, tuple(words.tolist()), gauss))
    elif isinstance(generator, np.random.Generator | np.random.BitGenerator):
        getattr(generator, "bit_generator", generator).state = state  # type: ignore[union-attr]
    else:
        generator.set_state(sys.modules["torch"].tensor(state, device="cpu"))
