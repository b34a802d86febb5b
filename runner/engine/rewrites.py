"""Compound operations, said again in the few that have a C++ form.

Each takes the arguments of the aten operation of its name. NotImplemented leaves it to torch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_NONE, _MEAN = 0, 1  # aten's codes for a loss's reduction


def _shifted(x: Tensor, dim: int) -> Tensor:
    return x - x.amax(dim, keepdim=True)


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    weights = _shifted(x, dim).exp()
    return weights / weights.sum(dim, keepdim=True)


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = _shifted(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _softmax_backward(grad: Tensor, out: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return out * (grad - (grad * out).sum(dim, keepdim=True))


def _log_softmax_backward(grad: Tensor, out: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    total = grad.sum(dim, keepdim=True)
    return grad - out.exp() * total


def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    peak = x.amax(dim, keepdim=True)
    peak = torch.where(peak.abs() == torch.inf, 0.0, peak)
    total = (x - peak).exp().sum(dim, keepdim=True).log() + peak
    return total if keepdim else total.squeeze(dim)


def _var(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    squares = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim=keepdim)
    return squares / max(
        x.numel() // squares.numel() - (1 if correction is None else correction), 0
    )


def _layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    if len(shape) != 1:
        return NotImplemented
    mean = x.mean(-1, keepdim=True)
    scale = ((x - mean).square().mean(-1, keepdim=True) + eps).rsqrt()
    out = (x - mean) * scale
    out = out if weight is None else out * weight
    return out if bias is None else out + bias, mean, scale


def _layer_norm_backward(grad: Tensor, x: Tensor, shape: list[int], *saved: Any) -> Any:
    mean, scale, weight, _bias, wanted = saved
    if len(shape) != 1 or x.dim() < 2:
        return NotImplemented
    normal, rows = (x - mean) * scale, list(range(x.dim() - 1))
    inner = grad if weight is None else grad * weight
    along, level = (inner * normal).mean(-1, keepdim=True), inner.mean(-1, keepdim=True)
    grads = (inner - level - normal * along) * scale, (grad * normal).sum(rows), grad.sum(rows)
    return tuple(part if want else None for part, want in zip(grads, wanted, strict=True))


def _mse(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    squares = (x - target).square()
    return (
        squares if reduction == _NONE else squares.mean() if reduction == _MEAN else squares.sum()
    )


def _mse_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * grad * (2 / x.numel() if reduction == _MEAN else 2)


def _select_backward(grad: Tensor, sizes: list[int], dim: int, index: int) -> Tensor:
    whole = grad.new_zeros(sizes)
    whole.select(dim, index).copy_(grad)
    return whole


def _slice_backward(grad: Tensor, sizes: list[int], dim: int, *bounds: int) -> Tensor:
    whole = grad.new_zeros(sizes)
    whole[(slice(None),) * (dim % len(sizes)) + (slice(*bounds),)] = grad
    return whole


def _extreme(value: Callable[..., Tensor], place: Callable[..., Tensor]) -> Callable[..., Any]:
    def rewrite(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, Tensor) or x.dtype == torch.bool:
            return NotImplemented
        return value(x) if dim is None else (value(x, dim, keepdim), place(x, dim, keepdim))

    return rewrite


def _any(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return NotImplemented if dim == [] else (x != 0).sum(dim, keepdim) > 0


def _all(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return NotImplemented if dim == [] else (x == 0).sum(dim, keepdim) == 0


def _norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, **cast: Any) -> Any:
    return NotImplemented if ord != 2 or cast else x.square().sum(dim, keepdim).sqrt()


def _index_select(x: Tensor, dim: int, index: Tensor) -> Any:
    if not x.dim():
        return NotImplemented
    along = x.movedim(dim, -1)
    places = index.long().reshape(-1).expand(*along.shape[:-1], -1)
    return along.gather(-1, places).movedim(-1, dim)


def _index(x: Tensor, indices: list[Tensor | None]) -> Any:
    """For index tensors that stand side by side, as in x[:, rows, columns]."""
    given = [index for index in indices if index is not None]
    first, after = len(indices) - len(given), len(indices)
    if any(index is None for index in indices[first:]):
        return NotImplemented
    flat = x.new_zeros((), dtype=torch.int64)
    for index, size in zip(given, x.shape[first:], strict=False):
        place = torch.where(index < 0, index + size, index).long()
        # A place that is out of range stays negative, so that the gather refuses it.
        beyond = (torch.minimum(place, flat) < 0).logical_or(place >= size)
        flat = torch.where(beyond, -1, flat * size + place)
    chosen = _index_select(x.flatten(first, after - 1), first, flat)
    return chosen.reshape((*x.shape[:first], *flat.shape, *x.shape[after:]))


REWRITES: dict[str, Callable[..., Any]] = {
    "_softmax": _softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "logsumexp": _logsumexp,
    "var": _var,
    "std": lambda *args, **kwargs: _var(*args, **kwargs).sqrt(),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "mse_loss": _mse,
    "mse_loss_backward": _mse_backward,
    "select_backward": _select_backward,
    "slice_backward": _slice_backward,
    "max": _extreme(torch.amax, torch.argmax),
    "min": _extreme(torch.amin, torch.argmin),
    "any": _any,
    "all": _all,
    "linalg_vector_norm": _norm,
    "index_select": _index_select,
    "index": _index,
    "dot": lambda a, b: (a * b).sum(),
    "mv": lambda a, b: (a * b).sum(-1),
}
