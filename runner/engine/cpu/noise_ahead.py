"""Draws the noise of many steps at once, where that gives the very numbers of single draws."""

from collections.abc import Sequence

import torch
from torch import Tensor

from runner.engine.cpu.graph import Draw
from runner.engine.cpu.native import Tape


class NoiseAhead:
    """A tape of one generator's next numbers.

    Torch makes normal numbers in one way for long, contiguous tensors, and in another for the
    rest. So `spacing` says how far apart they are drawn, and a trial finds which fits.
    """

    def __init__(self, draw: Draw, spacing: int) -> None:
        self._draw, self._spacing = draw, spacing
        self.tape = Tape()

    @classmethod
    def of(cls, draws: Sequence[Draw]) -> "NoiseAhead | None":
        """Return one that stands in for all these draws from one generator, if any does."""
        if not all(each.out.dtype == torch.float32 and each.out.is_contiguous() for each in draws):
            return None
        candidates = (cls(draws[0], spacing) for spacing in (1, 2))
        return next((each for each in candidates if each._stands_in_for(draws)), None)

    def _stands_in_for(self, draws: Sequence[Draw]) -> bool:
        for trial in [*([each] for each in draws), [*draws] * 17]:
            ours, theirs = (torch.Generator().manual_seed(0) for _ in range(2))
            singly = [each.fill(torch.empty(each.out.numel()), generator=theirs) for each in trial]
            expected = torch.cat(singly)
            same = self._numbers(len(expected), ours).equal(expected)
            if not (same and ours.get_state().equal(theirs.get_state())):
                return False
        return True

    def _numbers(self, count: int, generator: torch.Generator) -> Tensor:
        room = torch.empty(count, self._spacing, dtype=torch.float32)[:, 0]
        return self._draw.fill(room, generator=generator).contiguous()

    def draw(self, count: int) -> None:
        """Put the generator's next numbers on the tape."""
        self.tape.load(self._numbers(count, self._draw.generator).numpy())
