"""Reads the Python that RL Zoo would evaluate, such as "dict(net_arch=[64])", and runs none."""

import ast
import textwrap
from dataclasses import dataclass
from typing import Any

from runner.config.yaml_files import MOST_LEVELS


@dataclass(frozen=True)
class Source:
    """A piece of Python that is no literal, such as nn.ReLU or a call. It stays text."""

    text: str

    def __repr__(self) -> str:
        return self.text


def parse(text: str) -> Any:
    """Return an expression's value, with a `Source` for each part that is no literal.

    Raise ValueError if it is not Python.
    """
    try:
        return _value(ast.parse(textwrap.dedent(text).strip(), mode="eval").body, 0)
    except SyntaxError as error:
        raise ValueError(f"it is not valid Python: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def _value(node: ast.expr, depth: int) -> Any:
    if depth > MOST_LEVELS:
        raise RecursionError
    match node:
        case ast.Constant(value=bool() | int() | float() | str() | None):
            return node.value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, depth + 1) for item in items]
        case ast.Call(func=ast.Name(id="dict"), args=[]) if all(k.arg for k in node.keywords):
            return {each.arg: _value(each.value, depth + 1) for each in node.keywords}
        case ast.Dict():
            keys = [key.value for key in node.keys if isinstance(key, ast.Constant)]
            if len(keys) == len(node.keys):
                values = (_value(value, depth + 1) for value in node.values)
                return dict(zip(keys, values, strict=True))
    return Source(ast.unparse(node))
