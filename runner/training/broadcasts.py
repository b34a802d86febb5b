"""Refuses a loss in which a column of a batch meets a row of it, and spreads to a square."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from runner.core import trees
from runner.core.errors import UsageError
from runner.nets.memory import History


class RowsAgainstRows(TorchFunctionMode):
    """Follows what is computed from `batch`, since a layer may be as wide as the batch is long."""

    def __init__(self, batch: Any, update: str) -> None:
        super().__init__()
        self._update, self._rows = update, len(batch.action)
        fields = [each.current if isinstance(each, History) else each for each in batch]
        self._derived = {id(each): each for each in trees.find(Tensor, [fields, batch.extras])}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given, name = trees.find(Tensor, [args, kwargs]), getattr(func, "__name__", "")
        derived = [tensor for tensor in given if id(tensor) in self._derived]
        if derived:
            self._derived |= {id(tensor): tensor for tensor in trees.find(Tensor, result)}
        n = self._rows
        is_square = isinstance(result, Tensor) and result.shape[-2:] == (n, n)
        if n > 1 and (name.endswith("_loss") or (is_square and result.is_floating_point())):
            for column in (tensor for tensor in derived if tensor.shape[-2:] == (n, 1)):
                # x[:, None] - x compares all pairs on purpose.
                if any(
                    row.shape == (n,) and row.data_ptr() != column.data_ptr() for row in derived
                ):
                    raise UsageError(
                        f"{self._update} gives {name.strip('_')} tensors of the shapes "
                        f"{list(column.shape)} and [{n}], which broadcast to [{n}, {n}] and mix "
                        "the batch's rows. Squeeze the first, or if that is meant, index the "
                        "second with [None]."
                    )
        return result
