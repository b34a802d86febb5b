"""Each elementwise aten operation, as an expression in the few operations of `Op`.

The parameters are named as in the operation's schema.
"""

import math
from collections.abc import Callable
from typing import Any

from runner.engine.ops import Expr, Op

Formula = Callable[..., Any]

_GELU_SLOPE, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715  # of the form with a tanh


def relu(self: Expr) -> Any:
    """Return max(self, 0), through which a NaN passes."""
    return Op.WHERE(self < 0, 0, self)


def threshold_backward(grad_output: Expr, self: Expr, threshold: Expr | float) -> Any:
    """Return the gradient of a ReLU."""
    return Op.WHERE(self <= threshold, 0, grad_output)


def _sign(self: Expr) -> Any:
    return (self > 0) - (self < 0)


def _clamp(self: Expr, min: Expr | None, max: Expr | None) -> Any:
    raised = self if min is None else Op.MAX(self, min)
    return raised if max is None else Op.MIN(raised, max)


def _remainder(self: Expr, other: Expr) -> Any:
    """With the sign of the divisor, as Python's % has."""
    rest = Op.FMOD(self, other)
    return Op.WHERE(Op.NE(rest, 0) & Op.NE(rest < 0, other < 0), rest + other, rest)


def _power(self: Expr, exponent: Expr) -> Any:
    simple: dict[Any, Expr] = {1: self, 2: self * self, 3: self * self * self, -1: 1 / self}
    return simple.get(exponent.leaf, Op.POW(self, exponent))


def _lerp(self: Expr, end: Expr, weight: Expr) -> Any:
    """In two forms, so that a weight of 0 or 1 gives exactly that end."""
    gap = end - self
    return Op.WHERE(weight < 0.5, self + weight * gap, end - gap * (1 - weight))


def _sigmoid(self: Expr) -> Any:
    return 1 / (1 + Op.EXP(-self))


def _softplus(self: Expr, beta: Expr, threshold: Expr) -> Any:
    soft = Op.LOG1P(Op.EXP(Op.MIN(self * beta, threshold))) / beta
    return Op.WHERE(self * beta > threshold, self, soft)


def _softplus_backward(grad_output: Expr, self: Expr, beta: Expr, threshold: Expr) -> Any:
    return grad_output * Op.WHERE(self * beta > threshold, 1, _sigmoid(self * beta))


def _elu(self: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Any:
    return scale * Op.WHERE(self > 0, self, alpha * Op.EXPM1(self * input_scale))


def _elu_backward(
    grad_output: Expr,
    alpha: Expr,
    scale: Expr,
    input_scale: Expr,
    is_result: Expr,
    self_or_result: Expr,
) -> Any:
    x, floor = self_or_result, alpha * scale
    below = x + floor if is_result.leaf else floor * Op.EXP(x * input_scale)
    return grad_output * Op.WHERE(x <= 0, input_scale * below, scale)


def _normal_cdf(x: Expr, approximate: str) -> Any:
    if approximate == "tanh":
        return 0.5 * (1 + Op.TANH(_GELU_SLOPE * (x + _GELU_CUBE * x * x * x)))
    return 0.5 * (1 + Op.ERF(x * math.sqrt(0.5)))


def _gelu_backward(grad_output: Expr, self: Expr, approximate: str) -> Any:
    cdf = _normal_cdf(self, approximate)
    if approximate == "tanh":
        density = 2 * cdf * (1 - cdf) * _GELU_SLOPE * (1 + 3 * _GELU_CUBE * self * self)
    else:
        density = Op.EXP(-0.5 * self * self) * (1 / math.sqrt(2 * math.pi))
    return grad_output * (cdf + self * density)


def _mish_gate(x: Expr) -> Any:
    return Op.TANH(Op.LOG1P(Op.EXP(x)))


def _mish_backward(grad_output: Expr, self: Expr) -> Any:
    gate = _mish_gate(self)
    return grad_output * (gate + self * _sigmoid(self) * (1 - gate * gate))


def _of_one(op: Op) -> Formula:
    return lambda self: op(self)


def _of_two(op: Op) -> Formula:
    return lambda self, other: op(self, other)


FOR_ANY_TYPE: dict[str, Formula] = {
    "add": lambda self, other, alpha: self + alpha * other,
    "sub": lambda self, other, alpha: self - alpha * other,
    "rsub": lambda self, other, alpha: other - alpha * self,
    "mul": _of_two(Op.MUL),
    "square": lambda self: self * self,
    "neg": _of_one(Op.NEG),
    "abs": lambda self: Op.WHERE(self < 0, -self, self),
    "sign": _sign,
    "sgn": _sign,
    "maximum": _of_two(Op.MAX),
    "minimum": _of_two(Op.MIN),
    "clamp": _clamp,
    "clamp_min": lambda self, min: Op.MAX(self, min),
    "clamp_max": lambda self, max: Op.MIN(self, max),
    "relu": relu,
    "where": lambda condition, self, other: Op.WHERE(Op.NE(condition, 0), self, other),
    "masked_fill": lambda self, mask, value: Op.WHERE(Op.NE(mask, 0), value, self),
    "addcmul": lambda self, tensor1, tensor2, value: self + value * tensor1 * tensor2,
    "bitwise_and": _of_two(Op.AND),
    "bitwise_or": _of_two(Op.OR),
    "bitwise_xor": _of_two(Op.XOR),
}
_FUNCTIONS = "sqrt exp expm1 log log1p tanh erf sin cos tan asin acos atan floor ceil trunc round"
FOR_FLOATS: dict[str, Formula] = {
    **{name: _of_one(Op[name.upper()]) for name in _FUNCTIONS.split()},
    "div": _of_two(Op.DIV),
    "fmod": _of_two(Op.FMOD),
    "remainder": _remainder,
    "atan2": _of_two(Op.ATAN2),
    "pow": _power,
    "reciprocal": lambda self: 1 / self,
    "rsqrt": lambda self: 1 / Op.SQRT(self),
    "addcdiv": lambda self, tensor1, tensor2, value: self + value * tensor1 / tensor2,
    "lerp": _lerp,
    "threshold_backward": threshold_backward,
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda grad_output, output: grad_output * (1 - output) * output,
    "tanh_backward": lambda grad_output, output: grad_output * (1 - output * output),
    "silu": lambda self: self * _sigmoid(self),
    "silu_backward": lambda grad_output, self: (
        grad_output * _sigmoid(self) * (1 + self * (1 - _sigmoid(self)))
    ),
    "leaky_relu": lambda self, negative_slope: Op.WHERE(self > 0, self, self * negative_slope),
    "leaky_relu_backward": lambda grad_output, self, negative_slope: Op.WHERE(
        self > 0, grad_output, grad_output * negative_slope
    ),
    "hardtanh": lambda self, min_val, max_val: _clamp(self, min_val, max_val),
    "hardtanh_backward": lambda grad_output, self, min_val, max_val: Op.WHERE(
        (self <= min_val) | (self >= max_val), 0, grad_output
    ),
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "elu": _elu,
    "elu_backward": _elu_backward,
    "gelu": lambda self, approximate: self * _normal_cdf(self, approximate),
    "gelu_backward": _gelu_backward,
    "mish": lambda self: self * _mish_gate(self),
    "mish_backward": _mish_backward,
}
# Only by a positive constant: a division by zero would end the process.
FOR_INTEGERS: dict[str, Formula] = {
    "remainder": _remainder,
    "floor_divide": lambda self, other: self / other - (Op.FMOD(self, other) < 0),
}
COMPARISONS = {name: _of_two(Op[name.upper()]) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
LOGICAL: dict[str, Formula] = {
    "logical_and": _of_two(Op.AND),
    "logical_or": _of_two(Op.OR),
    "logical_xor": _of_two(Op.XOR),
    "logical_not": _of_one(Op.NOT),
}
