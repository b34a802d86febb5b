"""Elementwise operations, and the expressions that are made of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

from runner.engine.views import View


class Op(Enum):
    """An operation on single elements. Each treats NaNs as torch does."""

    LOAD = auto()  # of a view's element
    CONSTANT = auto()
    WHERE = auto()
    # Of two operands:
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # between integers, it rounds toward zero
    FMOD = auto()  # with the sign of the dividend
    POW = auto()
    ATAN2 = auto()
    MAX = auto()
    MIN = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()
    # Of one:
    NEG = auto()
    NOT = auto()
    SQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    TANH = auto()
    ERF = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()  # halves go to the even neighbour

    def __call__(self, *operands: "Operand") -> "Expr":
        return Expr(self, tuple(map(as_expr, operands)))


def _operator(op: Op, *, reflected: bool = False) -> Any:
    return lambda self, other: op(other, self) if reflected else op(self, other)


@dataclass(frozen=True)
class Expr:
    """An operation and its operands. Python's operators build larger ones, but == compares two."""

    op: Op
    operands: tuple["Expr", ...] = ()
    leaf: View | float | None = None  # what a LOAD or a CONSTANT stands for

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, reflected=True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, reflected=True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, reflected=True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, reflected=True)
    __and__, __or__, __xor__ = _operator(Op.AND), _operator(Op.OR), _operator(Op.XOR)
    __lt__, __le__ = _operator(Op.LT), _operator(Op.LE)
    __gt__, __ge__ = _operator(Op.GT), _operator(Op.GE)

    def __neg__(self) -> "Expr":
        return Op.NEG(self)

    def ops(self) -> Iterator[Op]:
        """Yield its operation, and those of all its operands."""
        yield self.op
        for operand in self.operands:
            yield from operand.ops()

    def views(self) -> Iterator[View]:
        """Yield the view of each LOAD."""
        if isinstance(self.leaf, View):
            yield self.leaf
        for operand in self.operands:
            yield from operand.views()


Operand: TypeAlias = Expr | View | float


def as_expr(operand: Operand) -> Expr:
    """Return a view as a LOAD, and a number as a CONSTANT."""
    if isinstance(operand, Expr):
        return operand
    return Expr(Op.LOAD if isinstance(operand, View) else Op.CONSTANT, leaf=operand)
