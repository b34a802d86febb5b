"""Runs one step eagerly and one compiled, from the same state, and says where they differ."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from runner.engine.program import Program, reads, writes
from runner.engine.views import View

_OF_CHANGE = 1e-3  # of what the step did to a tensor
_OF_SIZE = 3e-5  # of the tensor itself, since a step may work out much the same sum anew
_NEGLIGIBLE = 1e-9  # what is left where terms cancel
# A step can be ill-conditioned: rounding may break a tie, or pick the sign of a gradient that is 0
# in theory, which Adam then scales up. So a difference counts only if it is well beyond what the
# eager step itself does when its inputs are shaken by a few dozen units of the last place.
# Conjugate gradients amplify the rounding of sums far more than a shake, and ours round otherwise
# than torch's. Such a difference is a fluke of one input, where a fault shows at those nearby too.
_SHAKE, _SHAKES, _MARGIN = 2**-18, 24, 4
_SHARED = " or the weights beside it"

Step = Callable[[], None]
State = tuple[list[Tensor], list[Tensor]]  # the bytes of each storage; each generator's state


class StepComparison:
    """Compares one compiled step with an eager one.

    `tensors` are all of the policy's, by name, since a step may write some without a trace.
    """

    def __init__(self, program: Program, tensors: Mapping[str, Tensor]) -> None:
        used = defaultdict[int, set[View]](set)
        for view in (view for node in program.nodes for view in reads(node) + writes(node)):
            if view.storage in program.outside and view.storage not in program.constants:
                used[view.storage].add(view)
        storages = {program.outside[index].data_ptr(): program.outside[index] for index in used}
        self._views = {program.outside[index].data_ptr(): views for index, views in used.items()}
        self._names: dict[int, str] = {}
        for name, tensor in tensors.items():
            storage = storages.setdefault(
                tensor.untyped_storage().data_ptr(), tensor.untyped_storage()
            )
            first = self._names.get(storage.data_ptr(), "").removesuffix(_SHARED)
            self._names[storage.data_ptr()] = first + _SHARED if first else name
            self._views.setdefault(storage.data_ptr(), {View(0, tensor.dtype, (), (), 0)})
        self._bytes = [
            torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            for storage in storages.values()
        ]
        self._keys = list(storages)
        gpus = {storage.device.index for storage in storages.values()} - {None}
        self._generators = [torch.default_generator, *program.generators]
        self._generators += [torch.cuda.default_generators[index] for index in gpus]

    def difference(self, eager: Step, compiled: Step, *, second_step: bool = False) -> str | None:
        """Return what differs, if anything does. All is left as it was found."""
        found = self._save()
        try:
            if second_step:
                compiled()
            start = self._save() if second_step else found
            eager()
            expected, actual = self._save(), self._after(compiled, start)
            if not all(map(torch.equal, expected[1], actual[1])):
                return (
                    "it seeds or rewinds a generator of torch's, as torch.utils.checkpoint does "
                    "around dropout, and a replay only draws"
                )
            return self._beyond_rounding(eager, compiled, start, expected[0], actual[0])
        finally:
            self._load(found)

    def _beyond_rounding(
        self,
        eager: Step,
        compiled: Step,
        start: State,
        expected: list[Tensor],
        actual: list[Tensor],
    ) -> str | None:
        excess: dict[tuple[int, int], tuple[float, float]] = {}  # the error, and what is allowed
        for n, versions in enumerate(zip(start[0], expected, actual, strict=True)):
            if torch.equal(*versions[1:]):
                continue
            parts = zip(*(self._typed(n, version) for version in versions), strict=True)
            for part, (before, right, got) in enumerate(parts):
                if _agree_closely(right, got):
                    continue
                allowed = _NEGLIGIBLE
                if right.is_floating_point():
                    allowed += _OF_CHANGE * _distance(right, before) + _OF_SIZE * _size(right)
                if (error := _distance(right, got)) > allowed:
                    excess[n, part] = error, allowed
        if not excess:
            return None
        repeats = all(map(torch.equal, actual, self._after(compiled, start)[0]))
        rng = torch.Generator().manual_seed(0)
        for _ in range(_SHAKES):
            if not excess:
                return None
            with contextlib.suppress(IndexError, RuntimeError):  # an index was shaken out of range
                shaken = self._shaken(start, rng)
                outcome = self._after(eager, shaken)[0]
                nearby = self._after(compiled, shaken)[0] if repeats else None
                for (n, part), (error, allowed) in list(excess.items()):
                    if nearby:
                        both = (self._typed(n, each[n])[part] for each in (outcome, nearby))
                        error = min(error, _distance(*both))
                    spread = self._spread(n, part, (start[0], expected), (shaken[0], outcome))
                    if error <= allowed + _MARGIN * spread:
                        del excess[n, part]
        names = [self._names[self._keys[n]] for n, _ in excess if self._keys[n] in self._names]
        where = names[0] if names else "its results"
        return f"its compiled form and an eager step disagree on {where}" if excess else None

    def _spread(self, n: int, part: int, *steps: tuple[list[Tensor], list[Tensor]]) -> float:
        """Return how far apart the outcomes of two steps are, each given as before and after."""
        (before, after), (shaken, outcome) = (
            [self._typed(n, state[n])[part] for state in step] for step in steps
        )
        # An element that neither step touched differs only by the shake itself.
        return _distance(
            after, torch.where((after == before) & (outcome == shaken), after, outcome)
        )

    def _shaken(self, state: State, rng: torch.Generator) -> State:
        copies = [content.clone() for content in state[0]]
        for n, content in enumerate(copies):
            for values in self._typed(n, content):
                if values.is_floating_point():
                    size = max(_SHAKE, torch.finfo(values.dtype).eps)
                    signs = torch.randn(values.shape, generator=rng).to(values)
                    # A whole number may be an index or a count.
                    values.mul_(1 + size * signs * (values != values.round()))
        return copies, state[1]

    def _typed(self, n: int, content: Tensor) -> list[Tensor]:
        """Return a storage's bytes as one tensor or, for records of several types, as fields."""
        views = self._views[self._keys[n]]
        whole = {
            dtype: content[: len(content) - len(content) % dtype.itemsize].view(dtype)
            for dtype in {view.dtype for view in views}
        }
        if len(whole) == 1:
            return list(whole.values())
        fields = (v.take([dim for dim, stride in enumerate(v.strides) if stride]) for v in views)
        return [whole[v.dtype].as_strided(v.shape, v.strides, v.offset) for v in fields]

    def _after(self, step: Step, start: State) -> State:
        self._load(start)
        step()
        return self._save()

    def _save(self) -> State:
        return [each.clone() for each in self._bytes], [g.get_state() for g in self._generators]

    def _load(self, state: State) -> None:
        for content, saved in zip(self._bytes, state[0], strict=True):
            content.copy_(saved)
        for generator, saved in zip(self._generators, state[1], strict=True):
            generator.set_state(saved)


def _agree_closely(right: Tensor, other: Tensor) -> bool:
    """A shortcut for the usual case, which needs no copies in double precision."""
    if right.dtype != torch.float32:
        return False
    return float(torch.dist(right, other)) <= _OF_SIZE * float(right.norm()) < torch.inf


def _size(values: Tensor) -> float:
    return float(values.nan_to_num(0, 0, 0).double().norm())


def _distance(right: Tensor, other: Tensor) -> float:
    """Where the eager value is not finite, the run has diverged, and nothing can be compared."""
    gaps = torch.where(right.isfinite(), right.double() - other.double(), 0)
    return float(gaps.nan_to_num(torch.inf, torch.inf, torch.inf).norm())
